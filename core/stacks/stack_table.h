// Every distinct frame and stack, each with a number, in a few tens of bytes.
#pragma once

#include <span>

#include "core/model/call_site.h"
#include "core/stacks/interned_bytes.h"

namespace gpumem {

inline constexpr size_t kDeepestStack = 4096;
inline constexpr size_t kLongestName = 4096;  // Longer ones are cut.

// Stacks have long stretches in common, at either end and between. So a stack is cut into pieces
// after certain frames, wherever those come in it, and is stored as a list of pieces.
//
// Frames and sites count from 1, and site 0 is the empty stack. Callers that add exclude each
// other. A thread that has been given a number can read it, and all lower ones, with no lock.
class StackTable {
 public:
  uint32_t add_frame(const Frame& frame);
  uint32_t add_site(std::span<const uint32_t> frames);  // At most kDeepestStack, innermost first.

  Frame frame(uint32_t number) const;
  void frames_of(uint32_t site, std::vector<uint32_t>& frames) const;  // Replaces what it held.
  Stack stack(std::span<const uint32_t> frames) const;
  Stack stack(uint32_t site) const;

 private:
  InternedBytes names_;
  InternedBytes frames_;
  InternedBytes pieces_;
  InternedBytes sites_;
};

}  // namespace gpumem
