#include "core/blocks/block_table.h"

namespace gpumem {

bool BlockTable::visit(Address address, FunctionRef<void(Block&)> visit) {
  Shard& shard = shard_of(address);
  const Lock lock(shard.lock);
  Block* block = find_in(shard.blocks, address);
  if (block != nullptr) visit(*block);
  return block != nullptr;
}

bool BlockTable::visit_containing(Address address, FunctionRef<void(Block&)> visit) {
  // Nearest pages first, so that most searches end in the first few shards.
  for (Address pages_back = 0; pages_back < kShards; ++pages_back) {
    Shard& shard = shard_of(address - (pages_back << kPageBits));
    const Lock lock(shard.lock);
    for (const auto& [start, block] : shard.blocks) {
      if (start <= address && block->is_live() && address - start < block->requested) {
        visit(*block);
        return true;
      }
    }
  }
  return false;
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
