#include "core/blocks/block_table.h"

namespace gpumem {

bool BlockTable::visit(Address address, FunctionRef<void(Block&)> visit) {
  Shard& shard = shard_of(address);
  const Lock lock(shard.lock);
  Block* block = find_in(shard.blocks, address);
  if (block != nullptr) visit(*block);
  return block != nullptr;
}

bool BlockTable::visit_containing(Address address, bool on_demand,
                                  FunctionRef<void(Block&)> visit) {
  if (on_demand && !has_sorted_all_) {
    sorts_all_ = true;
    for (Shard& shard : shards_) {
      const Lock lock(shard.lock);
      for (const auto& [start, block] : shard.blocks) {
        if (is_sorted(*block)) sort(*block);
      }
    }
    has_sorted_all_ = true;
  }
  Address start = 0;
  {
    const Lock lock(sorted_lock_);
    const auto next = starts_by_end_.upper_bound(address);
    if (next == starts_by_end_.end() || next->second > address) return false;
    start = next->second;
  }
  return this->visit(start, visit);
}

void BlockTable::sort(const Block& block) {
  const Lock lock(sorted_lock_);
  starts_by_end_[block.end()] = block.address;
}

void BlockTable::unsort(const Block& block) {
  const Lock lock(sorted_lock_);
  const auto found = starts_by_end_.find(block.end());
  if (found != starts_by_end_.end() && found->second == block.address) starts_by_end_.erase(found);
}

void BlockTable::for_each_live(FunctionRef<void(const Block&)> visit) {
  for (Shard& shard : shards_) {
    const Lock lock(shard.lock);
    for (const auto& [start, block] : shard.blocks) {
      if (block->is_live()) visit(*block);
    }
  }
}

std::vector<Block*> BlockTable::claim_all(FunctionRef<bool(const Block&)> wanted) {
  std::vector<Block*> claimed;
  for (Shard& shard : shards_) {
    const Lock lock(shard.lock);
    for (const auto& [start, block] : shard.blocks) {
      if (!block->is_live() || !wanted(*block)) continue;
      claimed.push_back(block);
      block->claim();
    }
  }
  return claimed;
}

}  // namespace gpumem
