// The device's default pool in the driver, as the backend for GPUMEM_USE_ASYNC=1.
#pragma once

#include <algorithm>
#include <utility>

#include "core/base/units.h"
#include "core/driver/driver.h"
#include "core/order/fence_clock.h"
#include "core/pools/account.h"

namespace gpumem {

// The driver does the pooling. This keeps the account in step, and trims.
class DriverPool {
 public:
  DriverPool(Account& account, CUmemoryPool pool) : account_(account), pool_(pool) {}

  // Makes the pool keep what is freed, until trim().
  CUresult raise_threshold() {
    cuuint64_t threshold = UINT64_MAX;
    return driver.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
  }

  // Returns whether the pool had to grow.
  bool note_allocation(size_t size) {
    const size_t used = used_ += size;
    const Lock lock(mutex_);
    if (used >= recent_peak_ - recent_peak_ / 8) last_near_peak_ = fence_clock.read();
    recent_peak_ = std::max(recent_peak_, used);
    return update_held();
  }

  void note_free(size_t size) { used_ -= size; }

  void trim(size_t wanted) {
    if (wanted == 0) return;
    const Lock lock(mutex_);
    update_held();
    const size_t to_keep = excess(held_, wanted);
    account_.statistics.driver_releases.time(
        [&] { return driver.cuMemPoolTrimTo(pool_, to_keep); });
    update_held();
  }

  // The driver does not say which bytes are old, so all go once use has stayed well below its peak.
  bool is_cold(Stamp until) {
    const Lock lock(mutex_);
    if (last_near_peak_ > until) return false;
    recent_peak_ = 0;
    return true;
  }

  size_t held_bytes() const {
    cuuint64_t bytes = 0;
    driver.cuMemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return bytes;
  }
  size_t idle_bytes() const { return excess(held_bytes(), used_); }

 private:
  bool update_held() REQUIRES(mutex_) {
    const size_t before = std::exchange(held_, held_bytes());
    account_.remove_held(excess(before, held_));
    account_.add_held(excess(held_, before));
    return held_ > before;
  }

  Account& account_;
  CUmemoryPool pool_;
  std::atomic<size_t> used_{0};  // The driver's own count misses what cuMemFree frees.
  Mutex<Rank::kStorage> mutex_;
  size_t held_ GUARDED_BY(mutex_) = 0;
  size_t recent_peak_ GUARDED_BY(mutex_) = 0;
  Stamp last_near_peak_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpumem
