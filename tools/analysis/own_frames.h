// Which frames of a stack a user looks for first.
#pragma once

#include "core/model/call_site.h"

namespace gpumem {

// A stack's own frames are those of the highest kind that it has.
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

inline Stack own_frames_of(Stack stack) {
  Ownership highest = Ownership::kNative;
  for (const Frame& frame : stack) highest = std::max(highest, ownership_of(frame));
  std::erase_if(stack, [&](const Frame& frame) { return ownership_of(frame) != highest; });
  return stack;
}

}  // namespace gpumem
