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
// It is for one thread, and keeps a `Value` for each stack.
template <typename Value>
class RecentStacks {
 public:
  // Null if the stack is new. Valid until the next add().
  Value* find(const void* floor) {
    const auto found = by_floor_.find(reinterpret_cast<Address>(floor));
    if (found == by_floor_.end()) return nullptr;
    for (Entry& entry : found.value()) {
      if (is_on_stack(entry.links)) return &entry.value;
    }
    return nullptr;
  }

  void add(const void* floor, const RawStack& stack, Value value) {
    if (stack.links.empty()) return;
    if ((links_added_ += stack.links.size()) > kMostLinks) *this = {};
    std::vector<Entry>& entries = by_floor_[reinterpret_cast<Address>(floor)];
    if (entries.size() == kMostAtOneDepth) entries.erase(entries.begin());
    entries.push_back({stack.links, std::move(value)});
  }

 private:
  struct Entry {
    std::vector<RawStack::Word> links;
    Value value;
  };

  static constexpr size_t kMostLinks = 200'000;
  static constexpr size_t kMostAtOneDepth = 64;

  [[gnu::no_sanitize_address]] static bool is_on_stack(const std::vector<RawStack::Word>& links) {
    for (const RawStack::Word& link : links) {
      if (*link.place != link.value) return false;
    }
    return true;
  }

  tsl::robin_map<Address, std::vector<Entry>, AddressHash> by_floor_;
  size_t links_added_ = 0;
};

}  // namespace gpumem
