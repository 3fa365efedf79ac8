// A generated CUDA program, and its text: one step a line, such as "t0 c0 malloc b3 4096".
#pragma once

#include <string>
#include <vector>

namespace gpumem::differential {

inline constexpr size_t kMaxSteps = 4096;

struct Step {
  std::string thread;
  std::string context;
  std::string kind;
  std::vector<std::string> operands;
  bool operator==(const Step&) const = default;
};

// Any selection of a program's steps is a program too: see World.
using Program = std::vector<Step>;

std::vector<std::string> words_of(const std::string& line);
std::string to_text(const Step& step);
std::string to_text(const Program& program);

// Ignores what follows a '#'. Throws std::runtime_error for a line that is not a step.
Program parse_program(const std::string& text);

}  // namespace gpumem::differential
