// Whole driver allocations, kept for reuse and never split.
#pragma once

#include "core/blocks/block_table.h"
#include "core/blocks/size_bins.h"
#include "core/driver/driver.h"
#include "core/pools/account.h"
#include "core/pools/size_classes.h"

namespace gpumem {

// One context's device memory, or its pinned memory with one set of flags.
// Its blocks stay in the table while idle, which is how a double free is known.
class BlockCache {
 public:
  BlockCache(Account& account, BlockTable& table, Heap heap, uint8_t pinned_flags = 0)
      : account_(account), table_(table), heap_(heap), pinned_flags_(pinned_flags) {}

  // An idle block, or null.
  Block* reuse(size_t bytes);

  // A new block in the current context. The caller puts it in the table. Rounding does not take it
  // past `idle_bound`, where it could not be kept.
  CUresult create(size_t bytes, size_t idle_bound, Block*& block);

  // The program has freed the block, whatever becomes of it.
  void note_freed(const Block& block) {
    if (const size_t waste = block.size - footprint(block.requested)) account_.waste -= waste;
  }

  // All later work in the context must be ordered after the block's last use.
  void keep(Block* block);

  // Hands a block back, which waits for the context. With a `stream` it does not, and the driver
  // releases the block at the next wait for that stream. On failure the block is still the
  // caller's. The record is the caller's to recycle.
  CUresult release(Block* block, CUstream stream = nullptr);

  // Hands back the block that has been idle longest, if its stamp is at most `until`.
  bool evict_oldest(Stamp until = kEndOfTime, CUstream stream = nullptr);
  bool holds_any(Stamp until = kEndOfTime);

  // Idle bytes that evicting would not free, as they share a page with a live block.
  size_t stranded_bytes();

  // The driver has freed these with their context.
  void drop(Block* block);
  void drop_all();

 private:
  size_t size_to_create(size_t bytes, size_t idle_bound);
  bool has_outgrown(size_t size);
  size_t waste_allowance() const;
  Block* take_oldest(Stamp until);

  Account& account_;
  BlockTable& table_;
  const Heap heap_;
  const uint8_t pinned_flags_;
  SpinLock<Rank::kFreeLists> lock_;
  SizeBins bins_ GUARDED_BY(lock_);
};

}  // namespace gpumem
