#include "core/pools/block_cache.h"

#include "core/driver/scopes.h"

namespace gpumem {

Block* BlockCache::reuse(const Request& request) {
  const size_t size = footprint(request.bytes);
  const Lock lock(lock_);
  Block* block = bins_.find(size);
  if (block == nullptr || block->size - size > std::min(size, waste_allowance())) return nullptr;
  if (block->size > size) account.waste += block->size - size;
  return take(block);
}

CUresult BlockCache::create(const Request& request, Block*& block) {
  const size_t exact = footprint(request.bytes);
  size_t size = size_to_create(request.bytes);
  Address address = 0;
  const auto allocate = [&] { return traits.kind.allocate(&address, size, flags_); };
  CUresult result = account.statistics.driver_allocations.time(allocate);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && size > exact) {
    size = exact;
    result = account.statistics.driver_allocations.time(allocate);
  }
  GPUMEM_TRY(result);
  block = new_record(address, size);
  account.statistics.misses.add();
  account.add_held(size);
  account.waste += size - exact;
  return CUDA_SUCCESS;
}

void BlockCache::note_free(const Block& block) {
  if (const size_t waste = block.size - footprint(block.requested)) account.waste -= waste;
}

void BlockCache::recycle(Block* block) {
  const Lock lock(lock_);
  block->stamp = fence_clock.read();
  bins_.insert(block);
  bytes_ += block->size;
  account.cached += block->size;
}

void BlockCache::lose_idle() {
  while (Block* block = take_oldest(kEndOfTime)) drop(block);
}

bool BlockCache::has_idle(Stamp freed_by) {
  const Lock lock(lock_);
  const Block* block = bins_.oldest();
  return block != nullptr && block->stamp <= freed_by;
}

bool BlockCache::reclaim(const Goal& goal) {
  const RelaxedCapture relaxed;
  ++account.evictions;
  Block* block = take_oldest(goal.freed_by);
  const auto free = [&] {
    return goal.stream != nullptr ? driver.cuMemFreeAsync(block->address, goal.stream)
                                  : traits.kind.release(block->address);
  };
  const bool released = block != nullptr && release(block, free) == CUDA_SUCCESS;
  --account.evictions;
  if (block != nullptr) released ? recycle_record(block) : recycle(block);
  return released;
}

size_t BlockCache::stranded_bytes() {
  tsl::robin_map<Address, size_t> idle_in_page;
  {
    const Lock lock(lock_);
    bins_.any_from(0, [&](const Block* block) {
      if (block->size <= kLargestPacked) idle_in_page[block->address / kDriverPage] += block->size;
      return block->size > 2 * kLargestPacked;
    });
  }
  size_t stranded = 0;
  if (idle_in_page.empty()) return stranded;
  table.for_each_live([&](const Block& live) {
    const auto page = idle_in_page.find(live.address / kDriverPage);
    if (page != idle_in_page.end()) stranded += std::exchange(page.value(), 0);
  });
  return stranded;
}

void BlockCache::check_invariants() {
  const Gate::Pass alive(context->lifetime());
  if (!alive) return;  // The driver may have given its addresses to others.
  const Lock lock(lock_);
  CHECK(bins_.check_invariants() == bytes_);
  bins_.any_from(0, [&](Block* block) {
    CHECK(table.visit(block->address, [&](const Block& entry) { CHECK(&entry == block); }));
    return false;
  });
}

// A size that has grown tends to grow again, and is made to miss only once for each doubling.
// Pinned memory is left out, as its cost is by the byte.
size_t BlockCache::size_to_create(size_t bytes) {
  const size_t idle_bound = account.idle_bound();  // A larger block could not be kept.
  const size_t exact = footprint(bytes);
  size_t most = exact + waste_allowance();
  if (exact <= idle_bound) most = std::min(most, idle_bound);
  const size_t doubling = std::bit_ceil(exact);
  if (!traits.kind.on_host && doubling <= most && has_outgrown(exact)) return doubling;
  return size_class(bytes) <= most ? size_class(bytes) : exact;
}

// Whether an idle block is too small for `size`, but by no more than half.
bool BlockCache::has_outgrown(size_t size) {
  const Lock lock(lock_);
  const Block* block = bins_.find(size / 2);
  return block != nullptr && block->size < size;
}

// 1% of what is not in use, so that it shrinks as the card fills.
size_t BlockCache::waste_allowance() const {
  const size_t in_use = excess(account.held, account.cached);
  return excess(excess(account.limit.value_or(account.total), in_use) / 100, account.waste);
}

Block* BlockCache::take(Block* block) {
  bins_.remove(block);
  bytes_ -= block->size;
  account.cached -= block->size;
  return block;
}

Block* BlockCache::take_oldest(Stamp freed_by) {
  const Lock lock(lock_);
  Block* block = bins_.oldest();
  return block == nullptr || block->stamp > freed_by ? nullptr : take(block);
}

}  // namespace gpumem
