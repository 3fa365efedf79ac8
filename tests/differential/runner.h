// Runs programs in child processes.
#pragma once

#include <string>

#include "tests/differential/comparison.h"
#include "tests/differential/generator.h"

namespace gpumem::differential {

// One side of a comparison.
struct Side {
  std::string driver;
  std::string library;  // To preload, if not empty.
  bool measures_memory = false;
  size_t room = 0;  // See Driver.
};

struct Run {
  Transcript transcript;
  std::string errors;  // Its stderr.
};

// Both may be called from any thread. This one throws std::runtime_error if the side cannot run.
Machine describe(const Side& side);
Run run(const Side& side, const Program& program);

// The other end of both: `task` is "describe", or "run" for the program on stdin.
[[noreturn]] void serve_as_child(const std::string& task, const Side& side);

}  // namespace gpumem::differential
