// Finds the block for a pointer, from any thread.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "core/base/function_ref.h"
#include "core/base/locks.h"
#include "core/blocks/address_map.h"

namespace gpumem {

// Holds every block but the free ranges of an arena, by its first address.
// Invariant: a block is under its own address. Each shard has its own lock.
class BlockTable {
 public:
  BlockTable() {
    for (Shard& shard : shards_) {
      const Lock lock(shard.lock);
      shard.blocks.max_load_factor(0.8F);
    }
  }

  using Sorted = Block::Sorted;

  // Returns, claimed, any live block that had this address: the driver has freed that one unseen.
  Block* insert(Block* block, Sorted sorted) {
    Shard& shard = shard_of(block->address);
    const Lock lock(shard.lock);
    Block* stale = std::exchange(shard.blocks[block->address], block);
    if (stale != nullptr && is_sorted(*stale)) unsort(*stale);
    block->sorted = sorted;
    if (is_sorted(*block)) sort(*block);
    if (stale == nullptr || !stale->is_live()) return nullptr;
    stale->claim();
    return stale;
  }

  // Does nothing if the address has since been given to another block.
  void erase(const Block* block) {
    Shard& shard = shard_of(block->address);
    const Lock lock(shard.lock);
    const auto found = shard.blocks.find(block->address);
    if (found == shard.blocks.end() || found->second != block) return;
    shard.blocks.erase(found);
    if (is_sorted(*block)) unsort(*block);
  }

  struct Claim {
    Block* block = nullptr;  // Now the caller's, and no longer live.
    bool already_free = false;
  };

  // Takes the live block that starts here away from the program.
  Claim claim(Address address) {
    return claim(address, [](const Block&) { return true; });
  }

  template <typename Wanted>
  Claim claim(Address address, Wanted wanted) {
    Shard& shard = shard_of(address);
    const Lock lock(shard.lock);
    Block* block = find_in(shard.blocks, address);
    if (block == nullptr) return {};
    if (!block->is_live()) return {nullptr, true};
    if (!wanted(*block)) return {};
    block->claim();
    return {block, false};
  }

  // Calls `visit` under the lock for the block that starts here, live or not. False if none does.
  bool visit(Address address, FunctionRef<void(Block&)> visit);

  // The same for the sorted block that `address` is in. `on_demand`: it may be one of those.
  bool visit_containing(Address address, bool on_demand, FunctionRef<void(Block&)> visit);

  void for_each_live(FunctionRef<void(const Block&)> visit);

  // Claims every live block that `wanted` accepts.
  std::vector<Block*> claim_all(FunctionRef<bool(const Block&)> wanted);

 private:
  static constexpr size_t kShards = 64;
  static constexpr unsigned kPageBits = 21;  // Blocks that start in one 2 MiB page share a shard.

  struct alignas(64) Shard {
    SpinLock<Rank::kTable> lock;
    AddressMap blocks GUARDED_BY(lock);
  };

  Shard& shard_of(Address address) { return shards_[(address >> kPageBits) % kShards]; }

  bool is_sorted(const Block& block) const {
    return block.sorted == Sorted::kAlways ||
           (block.sorted == Sorted::kOnDemand && sorts_all_.load(std::memory_order_relaxed));
  }
  void sort(const Block& block);
  void unsort(const Block& block);

  std::array<Shard, kShards> shards_;
  std::atomic<bool> sorts_all_{false};
  std::atomic<bool> has_sorted_all_{false};
  alignas(64) SpinLock<Rank::kLeaf> sorted_lock_;
  std::map<Address, Address> starts_by_end_ GUARDED_BY(sorted_lock_);
};

}  // namespace gpumem
