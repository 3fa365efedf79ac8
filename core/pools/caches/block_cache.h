// Driver allocations, kept for reuse and never split.
#pragma once

#include "core/blocks/size_bins.h"
#include "core/pools/caches/ghosts.h"
#include "core/pools/caches/packing_guard.h"
#include "core/pools/caches/savings.h"
#include "core/pools/pool.h"

namespace gpumem {

// One context's blocks of one kind, with one set of flags. Each block is one driver
// allocation, so IPC, peer access and RDMA work as without gpumem, and any block can go back.
//
// A block is earned once the program reuses it, or if it was made in place of one that had just
// gone back. A block that serves a framework's own pool is never earned.
//
// Invariant: bins_ has the idle blocks, bytes_ is their sum, and they are still in the table, which
// is how a double free is known. lock_ guards them, and the other members that say so.
class BlockCache : public Pool {
 public:
  BlockCache(const Traits& facts, Account& memory, BlockTable& blocks, ContextFences& owner,
             size_t most_idle_blocks = SIZE_MAX)
      : Pool(facts, memory, blocks, &owner), most_idle_blocks_(most_idle_blocks) {}

  Block* reuse(const Request& request) override;
  Clearing clearing_for(const Request& request) override;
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
  Duration time_saved() override;
  void check_invariants() override;

 protected:
  virtual CUresult allocate(Address& address, size_t size) {
    return traits.kind.allocate(&address, size, traits.flags);
  }
  void uncount(const Block& block) override;

  // A full cache gives back its oldest small block at each miss, to make room for sizes now in use.
  bool is_full() const { return idle_blocks_ >= most_idle_blocks_; }

  // For a forked child, which has one thread. It visits none if another was changing them.
  void for_each_inherited_idle(size_t least_size,
                               FunctionRef<void(const Block&)> visit) const NO_LOCK_ANALYSIS;

 private:
  size_t footprint_of(size_t bytes) const { return footprint(bytes, traits.kind.large_rounding); }
  bool is_earned_at_once(size_t size);
  size_t size_to_create(const Request& request, bool earned);
  size_t waste_allowance() const;
  bool may_serve(size_t size, size_t exact) const REQUIRES(lock_);
  void pad(Block& block, size_t exact);
  void sort_small_blocks() REQUIRES(lock_);
  template <int kInUse, int kIdle>
  void count(const Block& block) REQUIRES(lock_);
  Block* take(Block* block) REQUIRES(lock_);
  Block* first_to_go(Stamp freed_by) const REQUIRES(lock_);
  Block* take_oldest(Stamp freed_by, size_t enough = 0);

  const size_t most_idle_blocks_;
  SpinLock<Rank::kFreeLists> lock_;
  SizeBins bins_ GUARDED_BY(lock_);
  CacheCensus census_ GUARDED_BY(lock_);
  PackingGuard packing_ GUARDED_BY(lock_){census_};
  Ghosts ghosts_ GUARDED_BY(lock_);
  Savings savings_ GUARDED_BY(lock_);
  size_t recycled_since_sort_ GUARDED_BY(lock_) = 0;
  Relaxed<size_t> bytes_;
  Relaxed<size_t> idle_blocks_;
  Relaxed<size_t> unearned_;
};

}  // namespace gpumem
