// Frameworks with a pool of their own, which hides their allocations from gpumem.
#pragma once

#include <string>
#include <vector>

namespace gpumem {

// Once, on a thread of the program's, as reading the environment beside a setenv() can crash.
void note_framework_settings();

// For each that this process has loaded: that it does so, and how to turn it off.
std::vector<std::string> notes_on_frameworks();

}  // namespace gpumem
