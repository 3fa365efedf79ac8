#include "core/blocks/block_records.h"

#include <array>

#include "core/base/locks.h"

namespace gpumem {
namespace {

struct Slab {
  std::array<Block, 1023> records;
  Slab* next = nullptr;
};

constinit SpinLock<Rank::kLeaf> stock_lock;
constinit Block* stock GUARDED_BY(stock_lock) = nullptr;
constinit Slab* slabs GUARDED_BY(stock_lock) = nullptr;  // Keeps them reachable for leak checkers.

}  // namespace

Block* new_record() {
  const Lock lock(stock_lock);
  if (stock == nullptr) {
    auto* slab = new Slab;
    slab->next = std::exchange(slabs, slab);
    for (Block& record : slab->records) record.next = std::exchange(stock, &record);
  }
  return std::exchange(stock, stock->next);
}

Block* new_record(Address address, size_t size) {
  Block* block = new_record();
  block->address = address;
  block->size = size;
  block->earned = block->padded = false;
  return block;
}

void recycle_record(Block* record) {
  CHECK(record->state == Block::State::kIdle);
  const Lock lock(stock_lock);
  record->next = std::exchange(stock, record);
}

}  // namespace gpumem
