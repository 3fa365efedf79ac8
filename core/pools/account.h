// The bytes, bounds and counters of one memory: a device's, or the host's pinned memory.
#pragma once

#include <algorithm>
#include <atomic>

#include "core/blocks/usage_counter.h"
#include "core/driver/driver.h"
#include "core/model/observer.h"
#include "core/model/statistics.h"
#include "core/order/fence_clock.h"
#include "core/os/limits.h"
#include "core/pools/shadow_cache.h"

namespace gpumem {

// What the user has chosen for one memory.
struct Bounds {
  std::optional<size_t> limit{};
  std::optional<size_t> max_cached{};
  size_t spill = 0;             // Host memory that may stand in for the card's.
  size_t container = SIZE_MAX;  // For the host.

  // With default settings, the process holds little more than it would on plain CUDA. Idle memory
  // beyond a small allowance must be earned: the program must have asked again for what it freed.
  bool like_plain = false;
  Stamp earning_time = kEndOfTime;  // How soon it must ask again, as a difference of stamps.
};

// Shared by all the pools of that memory. Every member is thread-safe by itself.
class Account {
 public:
  // `device_number` is an ordinal, or kPinnedHost.
  Account(uint32_t device_number, size_t total_bytes, const Bounds& chosen = {})
      : device(device_number), total(total_bytes), bounds(chosen), limit(chosen.limit) {}

  bool on_host() const { return device == kPinnedHost; }

  void add_held(size_t bytes) { raise_to(peak_held, held += bytes); }
  void remove_held(size_t bytes) { held -= bytes; }

  // The most that its pools may keep idle, earned or not.
  size_t idle_bound() const {
    const size_t share = on_host() ? most_idle_on_host() : total / 10;
    if (bounds.like_plain) return on_host() ? share : total;
    return bounds.max_cached.value_or(
        std::min(2 * usage.peak() + (on_host() ? 64 : 256) * kMiB, share));
  }

  size_t most_idle_on_host() const { return std::min(total, bounds.container) / 20; }

  // Whether `ulimit -v` leaves too little for both the driver's pool, which reserves twice the
  // card, and all that the card can hold.
  bool is_short_of_addresses() const { return addresses_left() / 4 < total; }

  // Whether memory that was given back at this stamp counts as asked for again now.
  bool is_recent(Stamp given_back) const {
    return fence_clock.read() - given_back <= bounds.earning_time;
  }

  bool could_ever_serve(size_t bytes) const { return bytes <= total + bounds.spill; }
  size_t held_on_card() const { return excess(held, spilled); }

  // The driver's last answer, less what gpumem has taken since.
  size_t free_on_card() const { return excess(total, held_on_card() + taken_by_others); }
  void note_free_on_card(size_t free) { taken_by_others = excess(total, free + held_on_card()); }

  // GPUMEM_LIMIT. Without one these do nothing. What may spill comes on top.
  bool take_quota(size_t bytes) {
    if (!limit) return true;
    size_t used = quota_used_;
    do {
      if (bytes > *limit + bounds.spill - used) return false;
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
  const Bounds bounds;
  const std::optional<size_t> limit;
  UsageCounter usage;
  Statistics statistics;
  ShadowCache shadow;
  std::atomic<size_t> held{0};  // Got from the driver: live and idle.
  std::atomic<size_t> peak_held{0};
  std::atomic<size_t> managed{0};  // The part of `held` that need not be on the card.
  std::atomic<size_t> peak_managed{0};
  std::atomic<size_t> spilled{0};   // The part of `held` that is on the host.
  std::atomic<int> evictions{0};    // Under way: no longer cached, and not yet free.
  std::atomic<size_t> waste{0};     // In live blocks, beyond what the driver would have taken.
  Relaxed<size_t> taken_by_others;  // Of the card, when that was last looked at.

 private:
  std::atomic<size_t> quota_used_{0};
};

}  // namespace gpumem
