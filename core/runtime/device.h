// What gpumem keeps for one device. Making it creates no context and takes no memory.
#pragma once

#include <optional>

#include "core/driver/device_properties.h"
#include "core/pools/arena/arena.h"
#include "core/pools/driver_pool.h"
#include "core/pools/pending_blocks.h"
#include "core/runtime/context.h"

namespace gpumem {

class Device {
 public:
  Device(Runtime& runtime, DeviceProperties device_properties);

  // Null on a device without pools.
  CUmemoryPool default_pool();
  DriverPool& driver_pool();  // Only with GPUMEM_USE_ASYNC=1, once a context exists.
  bool uses_driver_pool() const { return driver_pool_ready_; }
  CUresult prepare_backend();

  // Idle bytes in the arena or the driver's pool, less what the program has asked it to keep.
  size_t pool_idle_bytes() const;
  size_t pool_held_bytes() const;
  size_t idle_bytes() const { return account.cached + pending.bytes() + pool_idle_bytes(); }
  size_t idle_bound() const;

  // What could go back to the driver once all work is complete.
  size_t releasable_bytes();

  // At most this much more would go back if the driver saw a wait.
  size_t overdue_bytes();

  // GPUMEM_LIMIT. Without one these do nothing.
  bool take_quota(size_t bytes);
  void return_quota(size_t bytes) {
    if (limit) quota_used_ -= bytes;
  }
  size_t quota_left() const { return limit ? excess(*limit, quota_used_) : SIZE_MAX; }

  const DeviceProperties properties;
  const std::optional<size_t> limit;
  Account account;
  Arena arena;
  PendingBlocks pending;
  StableList<Context> contexts;

  // The release threshold, once the program has set one on the default pool.
  std::atomic<bool> has_threshold{false};
  std::atomic<size_t> threshold{0};

  // cudaMallocAsync goes to the driver while the program has chosen a pool of its own, and for good
  // once it has turned off one of the default pool's reuse policies.
  std::atomic<bool> other_pool_chosen{false};
  std::atomic<bool> reuse_restricted{false};

  // Those that the program has made on this device.
  Mutex<Rank::kLeaf> own_pools_mutex;
  std::vector<CUmemoryPool> own_pools GUARDED_BY(own_pools_mutex);

  // A trim that could not reach the bound is not tried again at every wait.
  Relaxed<Time::rep> next_trim;

 private:
  const std::optional<size_t> max_cached_;
  const Backend backend_;
  std::atomic<size_t> quota_used_{0};
  std::atomic<CUmemoryPool> default_pool_{nullptr};
  std::optional<DriverPool> driver_pool_;
  std::atomic<bool> driver_pool_ready_{false};
};

}  // namespace gpumem
