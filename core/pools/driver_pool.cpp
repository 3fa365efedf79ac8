#include "core/pools/driver_pool.h"

#include "core/driver/scopes.h"

namespace gpumem {

CUresult DriverPool::raise_threshold() const {
  cuuint64_t threshold = UINT64_MAX;
  return driver.cuMemPoolSetAttribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
}

CUresult DriverPool::create(const Request& request, Block*& block) {
  GPUMEM_TRY(account.statistics.driver_allocations.time(request.forward));
  block = note_allocation(request.address(), request.bytes);
  return CUDA_SUCCESS;
}

// The driver does not say which bytes are old, so all are once use has stayed well below its peak.
bool DriverPool::has_idle(Stamp freed_by) {
  if (freed_by == kEndOfTime) return true;
  const Lock lock(mutex_);
  if (last_near_peak_ > freed_by) return false;
  recent_peak_ = 0;
  return true;
}

bool DriverPool::reclaim(const Goal& goal) {
  const RelaxedCapture relaxed;
  const Lock lock(mutex_);
  update_held();
  const size_t to_keep = excess(held_, goal.wanted());
  if (to_keep == held_) return false;
  account.statistics.driver_releases.time([&] { return driver.cuMemPoolTrimTo(handle, to_keep); });
  update_held();
  return false;
}

size_t DriverPool::idle_bytes() const {
  const size_t held = held_bytes();
  return program_pool_.beyond_threshold(account, excess(held, used_), held);
}

void DriverPool::check_invariants() {
  const Lock lock(mutex_);
  CHECK(held_ <= account.held);
}

Block* DriverPool::note_allocation(Address address, size_t bytes) {
  Block* block = new_record(address, round_up(bytes, kAlignment));
  const size_t used = used_ += block->size;
  const Lock lock(mutex_);
  if (used >= recent_peak_ - recent_peak_ / 8) last_near_peak_ = fence_clock.read();
  recent_peak_ = std::max(recent_peak_, used);
  if (update_held()) account.statistics.misses.add();
  return block;
}

void DriverPool::add_orphan(Address address) {
  const Lock lock(mutex_);
  orphans_.push_back(address);
}

bool DriverPool::free_orphans() {
  const Lock lock(mutex_);
  return std::erase_if(orphans_,
                       [](Address each) { return driver.cuMemFree(each) == CUDA_SUCCESS; }) > 0;
}

size_t DriverPool::held_bytes() const {
  cuuint64_t bytes = 0;
  driver.cuMemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
  return bytes;
}

// Returns whether the pool has grown.
bool DriverPool::update_held() {
  const size_t before = std::exchange(held_, held_bytes());
  account.remove_held(excess(before, held_));
  account.add_held(excess(held_, before));
  return held_ > before;
}

CUresult DriverPoolMalloc::create(const Request& request, Block*& block) {
  context->own_streams().start_callback_thread();
  const RelaxedCapture relaxed;
  CUstream stream = nullptr;
  Address address = 0;
  GPUMEM_TRY(context->own_streams().work_stream(stream));
  GPUMEM_TRY(account.statistics.driver_allocations.time([&] {
    return driver.cuMemAllocFromPoolAsync(&address, request.bytes, upstream_.handle, stream);
  }));
  // The block must be ready for every stream.
  if (const CUresult result = driver.cuStreamSynchronize(stream); result != CUDA_SUCCESS) {
    driver.cuMemFreeAsync(address, stream);
    return result;
  }
  block = upstream_.note_allocation(address, request.bytes);
  return CUDA_SUCCESS;
}

void DriverPoolMalloc::recycle(Block* block) {
  const RelaxedCapture relaxed;
  CUstream stream = nullptr;
  const auto free = [&] {
    GPUMEM_TRY(context->own_streams().work_stream(stream));
    return driver.cuMemFreeAsync(block->address, stream);
  };
  if (release(block, free) != CUDA_SUCCESS) return lose(block);
  recycle_record(block);
  // Lets every other stream have the bytes at once. Behind a skipped wait, it would block.
  if (skipped_waits_.completed_until() == kEndOfTime) driver.cuStreamSynchronize(stream);
}

void DriverPoolMalloc::lose(Block* block) {
  upstream_.add_orphan(block->address);
  drop(block);
}

}  // namespace gpumem
