// Driver allocations, kept for reuse and never split.
#pragma once

#include "core/blocks/size_bins.h"
#include "core/pools/pool.h"
#include "core/pools/size_classes.h"

namespace gpumem {

// One context's device memory, or its pinned memory with one set of flags. Each block is one driver
// allocation, so IPC, peer access and RDMA work as without gpumem, and any block can go back.
//
// Invariant: bins_ has the idle blocks, bytes_ is their sum, and they are still in the table, which
// is how a double free is known. lock_ guards both.
class BlockCache final : public Pool {
 public:
  BlockCache(const MemoryKind& kind, Account& memory, BlockTable& blocks, ContextFences& owner,
             unsigned flags = 0)
      : Pool({.kind = kind}, memory, blocks, &owner), flags_(flags) {}

  Block* reuse(const Request& request) override;
  CUresult create(const Request& request, Block*& block) override;
  void note_free(const Block& block) override;
  void recycle(Block* block) override;
  void lose_idle() override;
  bool has_idle(Stamp freed_by) override;
  bool reclaim(const Goal& goal) override;
  size_t idle_bytes() const override { return bytes_; }
  size_t stranded_bytes() override;
  void check_invariants() override;

 private:
  size_t size_to_create(size_t bytes);
  bool has_outgrown(size_t size);
  size_t waste_allowance() const;
  Block* take(Block* block) REQUIRES(lock_);
  Block* take_oldest(Stamp freed_by);

  const unsigned flags_;
  SpinLock<Rank::kFreeLists> lock_;
  SizeBins bins_ GUARDED_BY(lock_);
  Relaxed<size_t> bytes_;
};

}  // namespace gpumem
