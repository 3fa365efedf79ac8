// The host memory that a process has made for its devices to map, within GPUMEM_SPILL.
#pragma once

#include <list>

#include "core/base/locks.h"
#include "core/base/time.h"
#include "core/driver/device_properties.h"

namespace gpumem {

// Making pages takes a quarter of a second for each GiB, so those that come back are kept for the
// next request of the same size.
// Invariant: made_ is at most the bound, and is the bytes in use plus those in idle_. mutex_ guards
// both.
class HostPages {
 public:
  using Handle = CUmemGenericAllocationHandle;

  explicit HostPages(size_t most_bytes) : most_bytes_(most_bytes) {}

  CUresult take(const DeviceProperties& card, size_t bytes, Handle& pages);
  void give_back(const DeviceProperties& card, size_t bytes, Handle pages);

  // Has `count` pages of this size lie ready, as far as the bound allows.
  void prepare(const DeviceProperties& card, size_t bytes, size_t count);
  size_t room();  // Idle pages count as room.

  // Releases the oldest, if it came back before that time. Returns whether it did.
  bool release_one(Time came_back_before);

 private:
  struct Idle {
    CUdevice card;
    size_t bytes;
    Handle pages;
    Time since;
  };

  const size_t most_bytes_;
  Mutex<Rank::kLeaf> mutex_;
  std::list<Idle> idle_ GUARDED_BY(mutex_);  // Oldest first.
  size_t idle_bytes_ GUARDED_BY(mutex_) = 0;
  size_t made_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpumem
