// One device's share of the spilling: how much room its card has, and what is on the host.
#pragma once

#include "core/model/spill_use.h"
#include "core/registry/registry.h"
#include "core/spill/host_pages.h"
#include "core/spill/tensor_heat.h"

namespace gpumem {

// Invariant: the device's `spilled` is the sum of the pages that have been taken and not given
// back. mutex_ guards what has been told.
class DeviceSpill final : public Overflow {
 public:
  DeviceSpill(Device& owner, Registry& registry, HostPages& pages, Observer* observer)
      : device(owner), registry_(registry), pages_(pages), observer_(observer) {}

  // It is left on the card for what the driver and libraries need later: modules, stacks, handles.
  size_t headroom() const { return std::min(128 * kMiB, device.total / 32); }

  size_t room_on_card(size_t wanted) override;
  size_t room_under_limit() const;
  CUresult take(size_t bytes, Handle& pages) override;
  void give_back(size_t bytes, Handle pages) override;

  // Counts and records the change since the last call. The caller holds none of the pools' locks.
  // A rise is put down to the calling thread's line, so only a thread that `has_spilled` tells one.
  void tell(bool has_spilled = false);
  SpillUse use();

  // What can come back to the card. Memory from cuMemCreate cannot.
  size_t movable_bytes() const {
    size_t bytes = 0;
    for (const Arena& arena : device.arenas) bytes += arena.bytes_on_host();
    return bytes;
  }

  Device& device;
  TensorHeat heat;
  std::atomic<bool> torch_has_failed{false};
  Relaxed<Duration::rep> last_spill;

 private:
  Registry& registry_;
  HostPages& pages_;
  Observer* const observer_;
  Relaxed<Duration::rep> next_look_;
  Mutex<Rank::kLeaf> mutex_;
  SpillTally tally_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
