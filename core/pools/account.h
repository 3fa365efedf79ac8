// The bytes and counters of one kind of memory: a device's, or the host's pinned memory.
#pragma once

#include <algorithm>
#include <atomic>

#include "core/blocks/usage_counter.h"
#include "core/model/statistics.h"
#include "core/pools/shadow_cache.h"

namespace gpumem {

struct Account {
  explicit Account(size_t total_bytes, size_t limit = SIZE_MAX)
      : total(total_bytes), usable(std::min(total_bytes, limit)) {}

  void add_held(size_t bytes) { raise_to(peak_held, held += bytes); }
  void remove_held(size_t bytes) { held -= bytes; }

  const size_t total;
  const size_t usable;  // Less under GPUMEM_LIMIT.
  UsageCounter usage;
  Statistics statistics;
  ShadowCache shadow;
  std::atomic<size_t> held{0};  // Got from the driver: live and idle.
  std::atomic<size_t> peak_held{0};
  std::atomic<size_t> cached{0};  // In block caches.
  std::atomic<int> evictions{0};  // Under way: no longer cached, and not yet free.
  std::atomic<size_t> waste{0};   // In live blocks, beyond what the driver would have taken.
};

}  // namespace gpumem
