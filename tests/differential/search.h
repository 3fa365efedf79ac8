// Runs many programs on two sides, and keeps a short case of each kind of difference.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "tests/differential/runner.h"

namespace gpumem::differential {

struct Plan {
  Side reference;
  Side subject;
  uint64_t seed = 1;  // Of the first program. Each later one has the next.
  uint64_t programs = UINT64_MAX;
  double seconds = 60;
  double shrink_seconds = 60;
  size_t steps = 1500;
  unsigned jobs = 2;
  double room_share = 1;  // Of what the reference needed. With less, the subject has to spill.
  // A quick driver to shrink cases on first, where they show on it too.
  std::string simulator;
  std::optional<Program> only;  // In place of generated programs.

  // Runs loops, and compares memory too. One process runs at a time, to have the card to itself.
  void compare_memory() {
    reference.measures_memory = subject.measures_memory = true;
    jobs = 1;
  }
};

struct Finding {
  uint64_t seed = 0;
  size_t times = 0;
  Program program;
  Difference difference;
  std::string errors;  // The subject's stderr.
  // Both sides were run again, and differed in the same way, and the reference was steady.
  bool confirmed = false;
  bool is_shrunk = false;
};

struct Results {
  size_t programs = 0;
  std::map<std::string, size_t> steps_taken;  // By kind, on the reference.
  std::map<std::string, Finding> findings;    // By kind of difference.
  // Where the reference itself hung, died or was blocked, and a seed for each.
  std::map<std::string, uint64_t> early_ends;
};

Program program_for(const Plan& plan, uint64_t seed, const Machine& machine);
Results search(const Plan& plan);

// Runs the subject as search() would, so a crowded program gets the room that the reference needs.
Run run_subject(const Plan& plan, const Program& program);

}  // namespace gpumem::differential
