// What gpumem keeps for one device. Making it creates no context and takes no memory.
#pragma once

#include <optional>
#include <set>

#include "core/driver/device_properties.h"
#include "core/pools/backend.h"
#include "core/pools/forwarding_pool.h"
#include "core/pools/memory.h"

namespace gpumem {

// What every memory has in common.
inline Bounds bounds_for(const Settings& settings) {
  const bool waits = settings.free_mode == FreeMode::kAuto || settings.free_mode == FreeMode::kSync;
  return {.like_plain = waits && !settings.max_cached && !settings.use_vmm && !settings.use_async,
          .earning_time = settings.idle_release ? FenceClock::stamp_at(*settings.idle_release +
                                                                       std::chrono::milliseconds(1))
                                                : kEndOfTime};
}

inline Bounds bounds_for(const Settings& settings, const DeviceProperties& card) {
  Bounds bounds = bounds_for(settings);
  bounds.spill = settings.spill;
  if (settings.limit)
    bounds.limit = std::min(settings.limit->of(card.total_bytes), card.total_bytes);
  if (settings.max_cached)
    bounds.max_cached = std::min(settings.max_cached->of(card.total_bytes), card.total_bytes);
  return bounds;
}

// The device's memory, and the pools that all its contexts share. Never deleted. mutex_ guards the
// set of the program's own pools; the rest is thread-safe by itself.
class Device : public Memory {
 public:
  Device(const DeviceProperties& card, const Settings& settings, BlockTable& table,
         const Ordering& ordering)
      : Memory(card.ordinal, card.total_bytes, bounds_for(settings, card)),
        properties(card),
        arena(arenas.emplace_front(*this, table, ordering.skipped_waits)),
        forwarded_async(kDeviceMemory, *this, table, nullptr, settings.forwards_all()),
        skipped_waits_(ordering.skipped_waits) {
    arena.program_pool.is_current = true;
    if (settings.use_async) default_pool();
    pools.emplace_front(settings.use_async ? &driver_pool.emplace(*this, table, arena.program_pool)
                                           : static_cast<Pool*>(&arena));
  }

  // Null on a device without pools.
  CUmemoryPool default_pool();

  // The arena that stands in for this pool, or for the one that cudaMallocAsync uses. Null if that
  // pool is left to the driver.
  Arena* arena_for(CUmemoryPool pool);
  Arena* current_arena() const;
  void look_up_current_pool();

  // The pools that the program has made on this device. `served`: by an arena of its own.
  bool has_own_pool(CUmemoryPool pool);
  void add_own_pool(CUmemoryPool pool, bool served);
  void remove_own_pool(CUmemoryPool pool);

  // At most this much more would go back if the driver saw a wait.
  size_t overdue_bytes() const {
    size_t bytes = 0;
    for (Pool* pool : pools) {
      if (pool->context != nullptr && pool->traits.kind.frees_on_stream)  // One for each context.
        bytes += pool->context->driver_frees().overdue_bytes();
    }
    return bytes;
  }

  const DeviceProperties properties;
  StableList<Arena> arenas;
  Arena& arena;                           // The default pool's.
  std::optional<DriverPool> driver_pool;  // With GPUMEM_USE_ASYNC=1, in place of the arena.
  ForwardingPool forwarded_async;
  std::atomic<bool> has_had_context{false};

  // A trim that could not reach the bound is not tried again at every wait.
  Relaxed<Time::rep> next_trim;

  // Odd during a slice in which the background thread gives back what has lain unused.
  std::atomic<unsigned> tidyings{0};

 private:
  const SkippedWaits& skipped_waits_;
  Mutex<Rank::kDevices>
      choosing_;  // So that an older answer of the driver's cannot replace a newer.
  Mutex<Rank::kStreams> mutex_;
  std::set<CUmemoryPool> own_pools_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
