// The one parameter of the test kernels, which run on a GPU and on the simulated driver.
#pragma once

#include <cstddef>

// "fill" writes `value` to one word in every `stride` bytes. "check" counts those that differ.
// "say" prints "say VALUE" on a line. "fault" writes to an illegal address.
struct KernelArguments {
  unsigned long long data;
  size_t bytes;
  size_t stride;
  int value;
  int delay_ms;  // Before it does anything, on a GPU.
  unsigned long long mismatches;
};
