// Which frames of a stack a user looks for first.
#pragma once

#include "core/model/call_site.h"

namespace gpumem {

enum class Ownership : uint8_t { kNative, kInstalledPython, kUsersPython };

inline Ownership ownership_of(const Frame& frame) {
  const std::string_view file = frame.file;
  // Code that has no file has names such as <stdin> and <frozen importlib._bootstrap>.
  if (!file.ends_with(".py") && !file.starts_with('<')) return Ownership::kNative;
  for (const char* part : {"/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3",
                           "<frozen ", "/torchinductor_"}) {
    if (file.find(part) != std::string_view::npos) return Ownership::kInstalledPython;
  }
  return Ownership::kUsersPython;
}

// The stack's own frames have this ownership or a higher one.
inline Ownership least_ownership_in(const Stack& stack) {
  Ownership least = Ownership::kNative;
  for (const Frame& frame : stack) least = std::max(least, ownership_of(frame));
  return least;
}

inline Stack own_frames_of(Stack stack) {
  const Ownership least = least_ownership_in(stack);
  std::erase_if(stack, [&](const Frame& frame) { return ownership_of(frame) < least; });
  return stack;
}

}  // namespace gpumem
