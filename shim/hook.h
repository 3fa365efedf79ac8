// One row of hooks.def: a driver function, and the exported function that stands in front of it.
#pragma once

#include <atomic>
#include <span>
#include <string_view>

namespace gpumem {

struct Hook {
  std::string_view name;    // As cuGetProcAddress knows it.
  std::string_view symbol;  // As dlsym knows it. Both end in a null.
  int version;
  bool per_thread;
  void* (*address)();                // Null for a harmless function, which is not hooked.
  std::atomic<void*> next{nullptr};  // Found at the start, or by an earlier call.
};

std::span<Hook* const> hooks();

}  // namespace gpumem
