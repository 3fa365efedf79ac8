#include "core/pools/block_cache.h"

#include "core/blocks/block_records.h"
#include "core/driver/scopes.h"
#include "core/order/fence_clock.h"

namespace gpumem {

Block* BlockCache::reuse(size_t bytes) {
  const size_t size = footprint(bytes);
  const Lock lock(lock_);
  Block* block = bins_.find(size);
  if (block == nullptr || block->size - size > std::min(size, waste_allowance())) return nullptr;
  bins_.remove(block);
  account_.cached -= block->size;
  if (block->size > size) account_.waste += block->size - size;
  return block;
}

CUresult BlockCache::create(size_t bytes, size_t idle_bound, Block*& block) {
  const size_t exact = footprint(bytes);
  size_t size = size_to_create(bytes, idle_bound);
  CUdeviceptr address = 0;
  const auto allocate = [&] {
    if (heap_ == Heap::kBlockCache) return driver.cuMemAlloc(&address, size);
    void* pointer = nullptr;
    const CUresult result = driver.cuMemHostAlloc(&pointer, size, pinned_flags_);
    address = to_address(pointer);
    return result;
  };
  CUresult result = account_.statistics.driver_allocations.time(allocate);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && size > exact) {
    size = exact;
    result = account_.statistics.driver_allocations.time(allocate);
  }
  GPUMEM_TRY(result);
  block = new_record();
  block->address = address;
  block->size = size;
  block->heap = heap_;
  block->pinned_flags = pinned_flags_;
  account_.add_held(size);
  account_.waste += size - exact;
  return CUDA_SUCCESS;
}

void BlockCache::keep(Block* block) {
  const Lock lock(lock_);
  block->stamp = fence_clock.read();
  bins_.insert(block);
  account_.cached += block->size;
}

CUresult BlockCache::release(Block* block, CUstream stream) {
  // First, as another thread may be given this address the moment that it is free.
  table_.erase(block);
  const CUresult result = account_.statistics.driver_releases.time([&] {
    if (stream != nullptr) return driver.cuMemFreeAsync(block->address, stream);
    return heap_ == Heap::kBlockCache ? driver.cuMemFree(block->address)
                                      : driver.cuMemFreeHost(to_pointer(block->address));
  });
  if (result == CUDA_SUCCESS) {
    account_.remove_held(block->size);
  } else {
    table_.insert(block);
  }
  return result;
}

bool BlockCache::evict_oldest(Stamp until, CUstream stream) {
  const RelaxedCapture relaxed;
  ++account_.evictions;
  Block* block = take_oldest(until);
  const bool evicted = block != nullptr && release(block, stream) == CUDA_SUCCESS;
  --account_.evictions;
  if (block != nullptr) evicted ? recycle_record(block) : keep(block);
  return evicted;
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
  table_.for_each_live([&](const Block& live) {
    const auto page = idle_in_page.find(live.address / kDriverPage);
    if (page != idle_in_page.end()) stranded += std::exchange(page.value(), 0);
  });
  return stranded;
}

bool BlockCache::holds_any(Stamp until) {
  const Lock lock(lock_);
  const Block* block = bins_.oldest();
  return block != nullptr && block->stamp <= until;
}

void BlockCache::drop(Block* block) {
  table_.erase(block);
  account_.remove_held(block->size);
  recycle_record(block);
}

void BlockCache::drop_all() {
  while (Block* block = take_oldest(kEndOfTime)) drop(block);
}

// A size that has grown tends to grow again, and is made to miss only once for each doubling.
// Pinned memory is left out, as its cost is by the byte.
size_t BlockCache::size_to_create(size_t bytes, size_t idle_bound) {
  const size_t exact = footprint(bytes);
  size_t most = exact + waste_allowance();
  if (exact <= idle_bound) most = std::min(most, idle_bound);
  const size_t doubling = std::bit_ceil(exact);
  if (heap_ == Heap::kBlockCache && doubling <= most && has_outgrown(exact)) return doubling;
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
  const size_t in_use = excess(account_.held, account_.cached);
  return excess(excess(account_.usable, in_use) / 100, account_.waste);
}

Block* BlockCache::take_oldest(Stamp until) {
  const Lock lock(lock_);
  Block* block = bins_.oldest();
  if (block == nullptr || block->stamp > until) return nullptr;
  bins_.remove(block);
  account_.cached -= block->size;
  return block;
}

}  // namespace gpumem
