// Recognises a stack that has been seen before, without unwinding it.
#pragma once

#include <tsl/robin_map.h>

#include "core/base/address.h"
#include "core/stacks/unwinder.h"

namespace gpumem {

// Unwinding takes microseconds, and most calls come from a loop. If a call's innermost frame is
// where an earlier one's was, and each link on the stack is as it was then, unwinding would give
// the same callers. Links are compared from the innermost outwards, so each one that is read is in
// a frame that those before it have shown to exist.
//
// Not thread-safe. find() must be called by the thread whose stack `floor` is in.
class RecentStacks {
 public:
  // The site that add() was given, or 0.
  uint32_t find(const void* floor) const {
    const auto found = by_floor_.find(reinterpret_cast<Address>(floor));
    if (found == by_floor_.end()) return 0;
    for (const Entry& entry : found->second) {
      if (is_on_stack(entry.links)) return entry.site;
    }
    return 0;
  }

  void add(const void* floor, const RawStack& stack, uint32_t site) {
    if (stack.links.empty()) return;
    if (++added_ > kMostStacks) *this = {};
    std::vector<Entry>& entries = by_floor_[reinterpret_cast<Address>(floor)];
    if (entries.size() == kMostAtOneDepth) entries.erase(entries.begin());
    entries.push_back({stack.links, site});
  }

 private:
  struct Entry {
    std::vector<RawStack::Word> links;
    uint32_t site;
  };

  static constexpr size_t kMostStacks = 8192;
  static constexpr size_t kMostAtOneDepth = 64;

  [[gnu::no_sanitize_address]] static bool is_on_stack(const std::vector<RawStack::Word>& links) {
    for (const RawStack::Word& link : links) {
      if (*link.place != link.value) return false;
    }
    return true;
  }

  tsl::robin_map<Address, std::vector<Entry>, AddressHash> by_floor_;
  size_t added_ = 0;
};

}  // namespace gpumem
