// The test kernels, and one that the simulated driver replaces with a held stream.
#include "tools/sim/kernels.cu"

// Runs until the host sets the word at `data`, or for `delay_ms` at most.
extern "C" __global__ void await_host(KernelArguments arguments) {
  const long long end = nanoseconds() + arguments.delay_ms * 1'000'000LL;
  while (*reinterpret_cast<volatile int*>(arguments.data) == 0 && nanoseconds() < end) {
  }
}
