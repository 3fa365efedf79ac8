// A block cache for managed memory.
#pragma once

#include "core/pools/caches/block_cache.h"

namespace gpumem {

// Invariant: once a small block has been changed, no small one is kept or reused. It has no lock of
// its own.
class ManagedCache final : public BlockCache {
 public:
  // Idle blocks may all be on the host, so `most_idle` is a share of that.
  ManagedCache(size_t most_idle, Account& memory, BlockTable& blocks, ContextFences& owner)
      : BlockCache({.kind = kManagedMemory, .flags = CU_MEM_ATTACH_GLOBAL}, memory, blocks, owner,
                   kMostIdleBlocks),
        most_idle_(most_idle) {}

  // Advice on a small block outlasts it for as long as any other block is in its page.
  void note_change(size_t size) {
    if (size <= kLargestPacked) pages_changed_ = true;
  }

  Block* reuse(const Request& request) override {
    return shuns(request.bytes) ? nullptr : BlockCache::reuse(request);
  }
  Clearing clearing_for(const Request& request) override {
    return shuns(request.bytes) ? Clearing::kMore : BlockCache::clearing_for(request);
  }
  bool would_keep(const Block& block) const override {
    return !shuns(block.size) && !is_full() && idle_bytes() + block.size <= most_idle_;
  }

  // Its blocks may not be on the card, and if they are, the driver moves them aside by itself.
  size_t releasable_bytes() override { return 0; }
  size_t spare_bytes() override { return 0; }

 private:
  // cudaMemGetInfo gives them all back first, with a driver call for each.
  static constexpr size_t kMostIdleBlocks = 256;

  bool shuns(size_t size) const { return size <= kLargestPacked && pages_changed_; }

  const size_t most_idle_;
  Relaxed<bool> pages_changed_;
};

}  // namespace gpumem
