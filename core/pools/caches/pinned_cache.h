// A block cache for pinned memory, which pins large blocks sooner than the driver does.
#pragma once

#include <set>

#include "core/driver/device_properties.h"
#include "core/pools/caches/block_cache.h"

namespace gpumem {

// The driver fills small pages one by one. This maps huge ones, on several threads, and registers
// them. core/calls/pointers.cpp hides from the program that a block was registered.
// Invariant: registered_ has the blocks that were made in that way. mutex_ guards it.
class PinnedCache final : public BlockCache {
 public:
  PinnedCache(unsigned flags, Account& memory, BlockTable& blocks, ContextFences& owner,
              const DeviceProperties& card)
      : BlockCache({.kind = kPinnedMemory, .flags = flags}, memory, blocks, owner), card_(card) {}

  // A forked child shares the pinned blocks of that time, and may still be using them.
  bool would_keep(const Block& block) const override {
    return block.stamp > fence_clock.last_fork();
  }

  void recycle(Block* block) override;
  void forget_in_child() override;

 private:
  CUresult allocate(Address& address, size_t size) override;
  CUresult undo_create(const Block& block, Forward free) override;
  void uncount(const Block& block) override;

  bool may_register(size_t size) const;
  bool is_registered(const Block& block);

  const DeviceProperties& card_;
  Mutex<Rank::kLeaf> mutex_;
  std::set<Address> registered_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
