// Which loaded file some code is in.
#pragma once

#include <cstdint>

namespace gpumem {

struct Module {
  const char* name = nullptr;  // Null if the address is in none; empty for the program itself.
  uintptr_t bias = 0;
  uintptr_t start = 0;    // Of its first page.
  uintptr_t dynamic = 0;  // Of its dynamic section.
};

// Unlike dladdr, it never takes the lock that dlopen holds while constructors run.
Module module_at(void* address);

}  // namespace gpumem
