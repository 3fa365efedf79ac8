// Each call site once, and which site each block came from. Not thread-safe.
#pragma once

#include <tsl/robin_map.h>

#include <deque>
#include <optional>
#include <span>
#include <string_view>

#include <tsl/robin_map.h>

#include "core/base/address.h"
#include "core/stacks/site_counters.h"
#include "core/stacks/top_sites.h"
#include "core/trace/format.h"

namespace gpumem {

class SiteTable {
 public:
  struct History {
    Address start = 0;
    uint64_t bytes = 0;
    uint32_t allocated_at = 0;
    std::optional<uint32_t> freed_at;
  };

  // Ids start at 1; find() gives 0 for a new stack.
  uint32_t find(std::span<void*> addresses) const;
  uint32_t add(std::span<void*> addresses, Stack stack);
  const Stack& stack(uint32_t site) const { return stacks_[site]; }

  // Pinned blocks get a history, but are not ranked.
  void allocate(Address address, uint64_t bytes, uint32_t site, uint32_t device);
  void free(Address address, uint32_t site);
  uint32_t restore(Address address);

  // The block last freed at this address, or else the live one around it.
  std::optional<History> history(Address address) const;

  // Their stacks last as long as the table, and never change.
  std::vector<SiteView> all() const;
  std::vector<SiteView> holders_on(uint32_t device) const;  // Only their live bytes are set.

 private:
  struct Entry {
    uint64_t bytes;
    uint32_t allocated_at;
    uint32_t freed_at;
    uint32_t device;
    bool live;

    bool ranked() const { return device != kPinnedHost; }
  };

  static constexpr size_t kFreesRemembered = 65'536;

  std::deque<std::string> keys_;
  tsl::robin_map<std::string_view, uint32_t> ids_;
  std::deque<Stack> stacks_{Stack{}};
  SiteCounters counters_;
  tsl::robin_map<Address, Entry, AddressHash> blocks_;
  std::deque<Address> freed_;
};

}  // namespace gpumem
