// Driver allocations, kept for reuse and never split.
#pragma once

#include "core/blocks/size_bins.h"
#include "core/pools/cache_census.h"
#include "core/pools/ghosts.h"
#include "core/pools/pool.h"

namespace gpumem {

// One context's device memory, or its pinned memory with one set of flags. Each block is one driver
// allocation, so IPC, peer access and RDMA work as without gpumem, and any block can go back.
//
// A block is earned once the program reuses it, or if it was made in place of one that had just
// gone back. A block that serves a framework's own pool is never earned.
//
// Invariant: bins_ has the idle blocks, bytes_ is their sum, and they are still in the table, which
// is how a double free is known. lock_ guards them, the census and the ghosts.
class BlockCache final : public Pool {
 public:
  BlockCache(const MemoryKind& kind, Account& memory, BlockTable& blocks, ContextFences& owner,
             unsigned flags = 0)
      : Pool({.kind = kind}, memory, blocks, &owner), flags_(flags) {}

  Block* reuse(const Request& request) override;
  bool picks_blocks_in_the_way(const Request& request) override;
  CUresult create(const Request& request, Block*& block) override;
  void note_free(const Block& block) override;
  void recycle(Block* block) override;
  void lose_idle() override;
  bool has_idle(Stamp freed_by) override;
  bool reclaim(const Goal& goal) override;
  size_t idle_bytes() const override { return bytes_; }
  size_t unearned_bytes() const override { return unearned_; }
  size_t cost_of_keeping(const Block& block) override;
  size_t releasable_bytes() override;
  size_t spare_bytes() override;
  Padding padding() override;
  void check_invariants() override;

 private:
  void uncount(const Block& block) override;
  bool is_earned_at_once(size_t size);
  size_t size_to_create(const Request& request, bool earned);
  void look_at_card();
  size_t waste_allowance() const;
  bool strands_too_much() const REQUIRES(lock_);
  void sort_small_blocks() REQUIRES(lock_);
  template <int kInUse, int kIdle>
  void count(const Block& block) REQUIRES(lock_);
  Block* take(Block* block) REQUIRES(lock_);
  Block* take_oldest(Stamp freed_by, size_t enough = 0);

  const unsigned flags_;
  SpinLock<Rank::kFreeLists> lock_;
  SizeBins bins_ GUARDED_BY(lock_);
  CacheCensus census_ GUARDED_BY(lock_);
  Ghosts ghosts_ GUARDED_BY(lock_);
  size_t recycled_since_sort_ GUARDED_BY(lock_) = 0;
  size_t idle_blocks_ GUARDED_BY(lock_) = 0;
  Relaxed<size_t> bytes_;
  Relaxed<size_t> unearned_;
};

}  // namespace gpumem
