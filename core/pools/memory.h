// One memory with all its pools: a device's, or the host's pinned memory.
#pragma once

#include "core/base/stable_list.h"
#include "core/pools/pending_blocks.h"

namespace gpumem {

// Every member is thread-safe by itself.
struct Memory : Account {
  using Account::Account;

  // With Bounds::like_plain: the idle bytes that need not be earned, and what the peak may exceed a
  // quarter over plain CUDA's by. Both leave some of 64 MiB for the driver's rounding.
  static constexpr size_t kUnearned = 60 * kMiB;
  static constexpr size_t kPeakAllowance = 48 * kMiB;

  // Whether a cache may take this freed block without pushing out another.
  bool admits(const Block& block) const {
    if (block.no_reuse || block.size > idle_bound()) return false;
    // Idle pinned blocks cannot be given back past running work, so this one goes instead.
    if (on_host() && held > idle_bound() && idle_bytes() > idle_bound()) return false;
    if (!bounds.like_plain || block.earned) return true;
    return unearned_bytes() + pool_of(block).cost_of_keeping(block) <= kUnearned;
  }

  // The idle bytes that must go before `growth` more are taken from the driver; or, if none must,
  // how many more could be taken after those.
  size_t in_the_way_of(size_t growth) { return excess(held + growth, most_held(growth)); }
  size_t room_beyond(size_t growth) { return excess(most_held(growth), held + growth); }

  // The idle bytes that must go now, with `coming` more about to be idle.
  size_t over_bound(size_t coming = 0) {
    if (held <= idle_bound() && held <= most_held_for(peak_needed_)) return 0;
    const size_t idle = idle_bytes() + coming;
    return std::max(excess(idle, idle_bound()),
                    bounds.like_plain ? std::min(idle, in_the_way_of(0)) : 0);
  }

  size_t unearned_bytes() const { return sum(&Pool::unearned_bytes) + pending.bytes(); }
  size_t idle_bytes() const { return sum(&Pool::idle_bytes) + pending.bytes(); }
  size_t releasable_bytes() const { return sum(&Pool::releasable_bytes) + pending.bytes(); }

  // The idle blocks that are whole allocations of the driver's.
  size_t cached_bytes() const {
    size_t bytes = 0;
    for (Pool* pool : pools)
      bytes += pool->traits.backing == Pool::Backing::kAllocation ? pool->idle_bytes() : 0;
    return bytes;
  }

  size_t sum(auto measure) const {
    size_t bytes = 0;
    for (Pool* pool : pools) bytes += (pool->*measure)();
    return bytes;
  }

  void check_invariants() {
    for (Pool* pool : pools) pool->check_invariants();
    pending.check_invariants();
  }

  StableList<Pool*> pools;  // Those that can have idle bytes. An arena stands for its streams.
  PendingBlocks pending;

 private:
  size_t most_held(size_t growth) {
    if (!bounds.like_plain && !limit) return SIZE_MAX;
    size_t needed = excess(held, idle_bytes() + waste);
    size_t padding = 0;
    for (Pool* pool : pools) {
      const Pool::Padding part = pool->padding();
      needed += part.live;
      padding += part.all;
    }
    raise_to(peak_needed_, std::max(needed, usage.peak()));  // Not with a growth that may fail.
    return excess(most_held_for(std::max<size_t>(peak_needed_, needed + growth)), padding);
  }
  size_t most_held_for(size_t needed) const {
    return std::min(limit.value_or(SIZE_MAX),
                    bounds.like_plain ? needed + needed / 4 + kPeakAllowance : SIZE_MAX);
  }

  std::atomic<size_t> peak_needed_{0};  // At least this much was live at once.
};

}  // namespace gpumem
