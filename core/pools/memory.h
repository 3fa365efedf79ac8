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
    if (block.marks.get().changed || block.size > idle_bound()) return false;
    Pool& pool = pool_of(block);
    if (!pool.would_keep(block)) return false;
    // Idle pinned blocks cannot be given back past running work, so this one goes instead.
    if (on_host() && held > idle_bound() && idle_bytes() > idle_bound()) return false;
    if (!bounds.like_plain || block.earned) return true;
    return unearned_bytes() + pool.cost_of_keeping(block) <= kUnearned;
  }

  // The idle bytes that must go before `growth` more are taken from the driver; or, if none must,
  // how many more could be taken after those.
  size_t in_the_way_of(size_t growth) { return excess(held + growth, most_held(growth)); }
  size_t room_beyond(size_t growth) { return excess(most_held(growth), held + growth); }

  // The idle bytes that must go now, with `coming` more about to be idle.
  size_t over_bound(size_t coming = 0) {
    if (held <= idle_bound() && held <= most_held_for(peak_without_managed_)) return 0;
    const size_t idle = idle_bytes() + coming;
    return std::max(excess(idle, idle_bound()),
                    bounds.like_plain ? std::min(idle, in_the_way_of(0)) : 0);
  }

  size_t unearned_bytes() const { return sum(&Pool::unearned_bytes) + pending.bytes(); }
  size_t idle_bytes() const { return sum(&Pool::idle_bytes) + pending.bytes(); }
  size_t releasable_bytes() const { return sum(&Pool::releasable_bytes) + pending.bytes(); }

  // The idle blocks that are whole allocations of the driver's, and that it cannot move aside.
  size_t cached_bytes() const {
    size_t bytes = 0;
    for (Pool* pool : pools) {
      if (pool->traits.backing == Pool::Backing::kAllocation && !pool->is_managed())
        bytes += pool->idle_bytes();
    }
    return bytes;
  }

  // For the host: about what its idle blocks' page tables take of each card, in whole MiB.
  size_t idle_page_tables() const { return round_down(cached_bytes() / 512, kMiB); }

  size_t idle_managed_bytes() const {
    size_t bytes = 0;
    for (Pool* pool : pools) bytes += pool->is_managed() ? pool->idle_bytes() : 0;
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
    size_t needed = excess(held, idle_bytes() + sum(&Pool::surplus_bytes) + waste);
    size_t padding = 0;
    const size_t live_managed = excess(managed, idle_managed_bytes());
    for (Pool* pool : pools) {
      const Pool::Padding part = pool->padding();
      needed += part.live;
      padding += part.all;
    }
    const auto most_for = [&](std::atomic<size_t>& peak, size_t now, size_t uncounted) {
      raise_to(peak, std::max(now, excess(usage.peak(), uncounted)));
      return most_held_for(std::max<size_t>(peak, now + growth));  // The growth may yet fail.
    };
    // Nobody knows how much managed memory is on the card, so the bound holds for all and for none.
    size_t most = most_for(peak_needed_, needed, 0);
    const size_t others =
        most_for(peak_without_managed_, excess(needed, live_managed), peak_managed);
    most = std::min(most, others + managed);
    // On a full card it is paged out, and no call fails for idle bytes to be given back.
    if (managed > 0)
      most = std::min(most, std::max(needed + growth, excess(total + spilled, taken_by_others)));
    return excess(most, padding);
  }
  size_t most_held_for(size_t needed) const {
    return std::min(limit ? *limit + spilled : SIZE_MAX,
                    bounds.like_plain ? needed + needed / 4 + kPeakAllowance : SIZE_MAX);
  }

  std::atomic<size_t> peak_needed_{0};  // At least this much was live at once.
  std::atomic<size_t> peak_without_managed_{0};
};

}  // namespace gpumem
