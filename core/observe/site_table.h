// Which call site each block came from, and what each site holds. Not thread-safe.
#pragma once

#include <tsl/robin_map.h>

#include <deque>
#include <optional>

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

  // Pinned blocks get a history, but are not ranked.
  void allocate(Address address, uint64_t bytes, uint32_t site, uint32_t device);
  void free(Address address, uint32_t site);
  uint32_t restore(Address address);

  // The block last freed at this address, or else the live one around it.
  std::optional<History> history(Address address) const;

  std::vector<UsedSite> all() const;
  uint64_t changes() const { return changes_; }  // Grows whenever all() may have changed.
  std::vector<UsedSite> holders_on(uint32_t device) const;  // With only calls and live bytes.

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

  uint64_t changes_ = 0;
  SiteCounters counters_;
  tsl::robin_map<Address, Entry, AddressHash> blocks_;
  std::deque<Address> freed_;
};

}  // namespace gpumem
