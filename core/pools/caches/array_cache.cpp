#include "core/pools/caches/array_cache.h"

#include "core/pools/memory.h"

namespace gpumem {

Block* ArrayCache::reuse(const Request& request) {
  const Lock lock(lock_);
  auto newest = by_shape_.upper_bound(*request.shape);
  if (newest == by_shape_.begin() || (--newest)->first != *request.shape) return nullptr;
  Block* block = take(newest);
  savings_.note_hit(block->size);
  return block;
}

// Shapes that are no longer asked for make room for one that could be kept.
Pool::Clearing ArrayCache::clearing_for(const Request& request) {
  const size_t cost = cost_of(request.bytes);
  const bool crowded = cost <= Memory::kUnearned && cost_ + cost > Memory::kUnearned;
  return crowded ? Clearing::kOne : Clearing::kNone;
}

bool ArrayCache::would_keep(const Block& block) const {
  return cost_ + cost_of(block.size) <= Memory::kUnearned;
}

CUresult ArrayCache::create(const Request& request, Block*& block) {
  const Duration timed_before = timed_on_this_thread;
  GPUMEM_TRY(account.statistics.driver_allocations.time(request.forward));
  block = new_record(request.address(), request.bytes);
  account.statistics.misses.add();
  count_held(*block);
  const Lock lock(lock_);
  savings_.note_miss(block->size, timed_on_this_thread - timed_before);
  shapes_[block] = *request.shape;
  return CUDA_SUCCESS;
}

void ArrayCache::recycle(Block* block) {
  const Lock lock(lock_);
  by_shape_.emplace(shapes_.at(block), block);
  block->stamp = fence_clock.read();
  by_age_.push_back(block);
  bytes_ += block->size;
  cost_ += cost_of(block->size);
}

void ArrayCache::lose_idle() {
  while (Block* block = take_oldest(kEndOfTime)) drop(block);
}

bool ArrayCache::has_idle(Stamp freed_by) {
  const Lock lock(lock_);
  return !by_age_.empty() && by_age_.front()->stamp <= freed_by;
}

bool ArrayCache::reclaim(const Goal& goal) {
  return release_idle([&] { return take_oldest(goal.freed_by); }, nullptr);
}

Duration ArrayCache::time_saved() {
  const Lock lock(lock_);
  return savings_.total(false);
}

void ArrayCache::check_invariants() {
  const Lock lock(lock_);
  size_t bytes = 0;
  for (const auto& [shape, block] : by_shape_) {
    CHECK(block->state == Block::State::kIdle && shapes_.at(block) == shape);
    bytes += block->size;
  }
  CHECK(bytes == bytes_ && by_age_.empty() == by_shape_.empty());
}

void ArrayCache::uncount(const Block& block) {
  Pool::uncount(block);
  const Lock lock(lock_);
  shapes_.erase(&block);
}

Block* ArrayCache::take(ByShape::iterator entry) {
  Block* block = by_shape_.extract(entry).mapped();
  by_age_.remove(block);
  bytes_ -= block->size;
  cost_ -= cost_of(block->size);
  return block;
}

Block* ArrayCache::take_oldest(Stamp freed_by) {
  const Lock lock(lock_);
  if (by_age_.empty() || by_age_.front()->stamp > freed_by) return nullptr;
  return take(by_shape_.lower_bound(shapes_.at(by_age_.front())));
}

}  // namespace gpumem
