// Makes programs from seeds.
#pragma once

#include <cstdint>

#include "tests/differential/program.h"

namespace gpumem::differential {

// What both sides of a comparison can run.
struct Machine {
  int devices = 1;
  bool runs_graphs = false;
};

// The same seed, length and machine always give the same program, of about that length.
Program generate(uint64_t seed, size_t steps, const Machine& machine);

// Whether the last step would be taken if every call succeeded.
bool reaches_last_step(const Program& program, const Machine& machine);

}  // namespace gpumem::differential
