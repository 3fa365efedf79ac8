// What gpumem keeps for one CUDA context.
#pragma once

#include <deque>
#include <vector>

#include "core/order/free_policy.h"
#include "core/pools/caches/array_cache.h"
#include "core/pools/caches/managed_cache.h"
#include "core/pools/caches/pinned_cache.h"
#include "core/registry/device.h"

namespace gpumem {

// Its fences and its pools. Never deleted: once its context is gone, the object waits for the
// device's next one. mutex_ guards the peers; the rest is thread-safe by itself.
class Context : public ContextFences {
 public:
  // PORTABLE, DEVICEMAP and WRITECOMBINED, in any combination.
  static constexpr unsigned kPinnedFlagSets = 8;

  Context(Device& owner, bool green, Memory& pinned, const Settings& settings, Ordering& ordering)
      : ContextFences(ordering, owner.properties.ordinal, owner.statistics),
        device(owner),
        is_green(green),
        free_policy(settings.free_mode, ordering, *this),
        legacy_stream(streams.emplace_front(*this)),
        malloc_pool(choose_backend(settings).make_pool(
            {owner, owner.arena.table, *this, ordering, owner.arena,
             owner.driver_pool ? &*owner.driver_pool : nullptr})),
        spill_pool(owner.arena, *this),
        forwarded(kDeviceMemory, owner, owner.arena.table, this, settings.forwards_all()),
        forwarded_pinned(kPinnedMemory, pinned, owner.arena.table, this, settings.forwards_all()),
        forwarded_managed(kManagedMemory, owner, owner.arena.table, this, false),
        forwarded_arrays(kArrayMemory, owner, owner.arena.table, this, false),
        managed_cache(pinned.most_idle_on_host(), owner, owner.arena.table, *this),
        array_cache(owner, owner.arena.table, *this) {
    owner.pools.emplace_front(&managed_cache);
    owner.pools.emplace_front(&array_cache);
    owner.pools.emplace_front(malloc_pool.get());
    for (unsigned flags = 0; flags < kPinnedFlagSets; ++flags) {
      pinned.pools.emplace_front(
          &pinned_caches.emplace_back(flags, pinned, owner.arena.table, *this, owner.properties));
    }
  }

  // The contexts that have peer access to this one's memory.
  bool has_peers() const { return has_peers_; }
  std::vector<Context*> peers() {
    if (!has_peers()) return {};
    const Lock lock(mutex_);
    return peers_;
  }
  void set_peer(Context& peer, bool has_access) {
    const Lock lock(mutex_);
    std::erase(peers_, &peer);
    if (has_access) peers_.push_back(&peer);
    has_peers_ = !peers_.empty();
  }

  // Waits for its work. While a capture is open, only for the fences that its streams have.
  void wait_as_far_as_possible() {
    if (wait() != kRefused) return;
    for (Stream& stream : streams) stream.timeline.wait_for_latest();
  }

  Device& device;
  const bool is_green;  // Then what it allocates is the primary context's, and is not pooled.
  Relaxed<bool> is_primary;
  FreePolicy free_policy;
  StableList<Stream> streams;
  Stream& legacy_stream;
  const std::unique_ptr<Pool> malloc_pool;  // The backend's.
  ArenaMalloc spill_pool;                   // For cudaMalloc blocks that are to spill or move.
  std::deque<PinnedCache> pinned_caches;    // By flags.
  ForwardingPool forwarded;
  ForwardingPool forwarded_pinned;
  ForwardingPool forwarded_managed;
  ForwardingPool forwarded_arrays;
  ManagedCache managed_cache;
  ArrayCache array_cache;

  // Housekeeping found the context busy. The next free waits, and evicts up to this stamp.
  Relaxed<Stamp> eviction_due;

 private:
  Mutex<Rank::kLeaf> mutex_;
  std::vector<Context*> peers_ GUARDED_BY(mutex_);
  std::atomic<bool> has_peers_{false};
};

// Null for a pool that serves a whole device.
inline Context* context_of(const Pool& pool) { return static_cast<Context*>(pool.context); }

}  // namespace gpumem
