// The limits that the process runs under.
#pragma once

#include <cstddef>
#include <string>

namespace gpumem {

size_t host_memory_bytes();

// The lowest memory limit of its control group and those above, or SIZE_MAX. `root` is for tests.
size_t container_memory_bytes(const std::string& root = "");

// What `ulimit -v` still allows; SIZE_MAX without one.
size_t addresses_left();

}  // namespace gpumem
