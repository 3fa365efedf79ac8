// Runs a program in this process.
#pragma once

#include "tests/differential/driver.h"
#include "tests/differential/program.h"

namespace gpumem::differential {

// Writes a line of notes to stdout for each step, as it ends. Like many programs, it then exits
// without freeing anything or ending its threads.
[[noreturn]] void interpret(const Program& program, Driver& driver);

}  // namespace gpumem::differential
