// Makes programs that have the shapes on which a cache holds more than plain CUDA does.
#pragma once

#include <cstdint>

#include "tests/differential/program.h"

namespace gpumem::differential {

// A series of loops, of about that length in all. An odd seed's program runs on a crowded card.
Program generate_loops(uint64_t seed, size_t steps);

}  // namespace gpumem::differential
