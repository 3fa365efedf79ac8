// Makes a program short while it still shows a difference.
#pragma once

#include <functional>
#include <optional>

#include "tests/differential/program.h"

namespace gpumem::differential {

// Gives nothing if the program does not show the difference. Otherwise it gives the program, less
// any steps that played no part.
using Trial = std::function<std::optional<Program>(const Program&)>;

// The last step is the one that differs. A trial on a GPU takes a second, so the cuts that are
// likeliest to remove much come first.
Program shrink(Program program, const Trial& trial, const std::function<bool()>& must_stop);

}  // namespace gpumem::differential
