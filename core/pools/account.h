// The bytes, bounds and counters of one memory: a device's, or the host's pinned memory.
#pragma once

#include <algorithm>
#include <atomic>

#include "core/blocks/usage_counter.h"
#include "core/driver/driver.h"
#include "core/model/observer.h"
#include "core/model/statistics.h"
#include "core/pools/shadow_cache.h"

namespace gpumem {

// Shared by all the pools of that memory. Every member is thread-safe by itself.
class Account {
 public:
  // `device_number` is an ordinal, or kPinnedHost. The bounds are the user's, if any.
  Account(uint32_t device_number, size_t total_bytes, std::optional<size_t> most_live = {},
          std::optional<size_t> most_idle = {})
      : device(device_number), total(total_bytes), limit(most_live), max_cached_(most_idle) {}

  bool on_host() const { return device == kPinnedHost; }

  void add_held(size_t bytes) { raise_to(peak_held, held += bytes); }
  void remove_held(size_t bytes) { held -= bytes; }

  // The most that its pools may keep idle.
  size_t idle_bound() const {
    const size_t by_default = on_host() ? std::min(2 * usage.peak() + 64 * kMiB, total / 20)
                                        : std::min(2 * usage.peak() + 256 * kMiB, total / 10);
    return max_cached_.value_or(by_default);
  }

  // The part of a default pool's `idle` bytes that the program has not asked it to keep. A bound
  // that the user gave outranks the program's wish.
  size_t beyond_threshold(size_t idle, size_t pool_held) const {
    return max_cached_ || limit ? idle : std::min(idle, excess(pool_held, threshold));
  }

  // GPUMEM_LIMIT. Without one these do nothing.
  bool take_quota(size_t bytes) {
    if (!limit) return true;
    size_t used = quota_used_;
    do {
      if (bytes > *limit - used) return false;
    } while (!quota_used_.compare_exchange_weak(used, used + bytes));
    return true;
  }
  void return_quota(size_t bytes) {
    if (limit) quota_used_ -= bytes;
  }
  size_t quota_left() const { return limit ? excess(*limit, quota_used_) : SIZE_MAX; }

  // An event in this memory. A null `stream` is a call that has none.
  Event event(Record kind, Call call = {}, CUstream stream = nullptr, Address address = 0,
              size_t bytes = 0) const {
    return {.kind = kind,
            .call = call,
            .device = device,
            .stream = to_address(stream),
            .address = address,
            .bytes = bytes};
  }
  void tell(Observer* observer, Event event) const {
    if (observer != nullptr)
      observer->record(event, ends_block(event) ? std::nullopt : std::optional<uint64_t>(held));
  }

  const uint32_t device;
  const size_t total;
  const std::optional<size_t> limit;
  UsageCounter usage;
  Statistics statistics;
  ShadowCache shadow;
  std::atomic<size_t> held{0};  // Got from the driver: live and idle.
  std::atomic<size_t> peak_held{0};
  std::atomic<size_t> cached{0};  // In block caches.
  std::atomic<int> evictions{0};  // Under way: no longer cached, and not yet free.
  std::atomic<size_t> waste{0};   // In live blocks, beyond what the driver would have taken.

  // The default pool's release threshold, and whether the program has set one.
  std::atomic<size_t> threshold{0};
  std::atomic<bool> has_threshold{false};

 private:
  const std::optional<size_t> max_cached_;
  std::atomic<size_t> quota_used_{0};
};

}  // namespace gpumem
