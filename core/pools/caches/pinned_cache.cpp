#include "core/pools/caches/pinned_cache.h"

#include <sys/mman.h>
#include <unistd.h>

#include "core/base/system_calls.h"
#include "core/driver/scopes.h"
#include "core/os/huge_pages.h"
#include "core/os/limits.h"

namespace gpumem {

// On plain CUDA a large block is a mapping of its own, so the program's mprotect ends with it.
void PinnedCache::recycle(Block* block) {
  if (block->size > kLargestPacked) {
    const OwnSystemCalls own;
    mprotect(to_pointer(block->address), block->size, PROT_READ | PROT_WRITE);
  }
  BlockCache::recycle(block);
}

void PinnedCache::forget_in_child() {
  const OwnSystemCalls own;
  for_each_inherited_idle(
      kDriverPage, [](const Block& block) { munmap(to_pointer(block.address), block.size); });
}

CUresult PinnedCache::allocate(Address& address, size_t size) {
  void* pages = may_register(size) ? map_huge_pages(size) : nullptr;
  if (pages == nullptr) return BlockCache::allocate(address, size);

  // Every context can use cudaMallocHost's memory, whatever the flags were.
  const CUresult result = driver.cuMemHostRegister(
      pages, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  if (result == CUDA_SUCCESS) {
    const Lock lock(mutex_);
    registered_.insert(address = to_address(pages));
    return result;
  }
  munmap(pages, size);
  // That error has ended a capture, so a second call would get another.
  return result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED ? result
                                                         : BlockCache::allocate(address, size);
}

// It waits for the context, as cudaFreeHost does.
CUresult PinnedCache::undo_create(const Block& block, Forward free) {
  if (!is_registered(block)) return free();
  const ContextScope scope(context->handle());
  return driver.cuMemHostUnregister(to_pointer(block.address));
}

void PinnedCache::uncount(const Block& block) {
  BlockCache::uncount(block);
  {
    const Lock lock(mutex_);
    if (registered_.erase(block.address) == 0) return;
  }
  munmap(to_pointer(block.address), block.size);
}

// The driver might choose the calling thread's NUMA node or the card's, so it is left to choose
// unless those are the same. Under `ulimit -v`, more threads would take too many addresses.
bool PinnedCache::may_register(size_t size) const {
  return size >= kHugePage && size % getpagesize() == 0 && card_.registers_like_pinned &&
         (traits.flags & CU_MEMHOSTALLOC_WRITECOMBINED) == 0 &&
         (card_.host_node < 0 || card_.host_node == current_numa_node()) &&
         addresses_left() == SIZE_MAX;
}

bool PinnedCache::is_registered(const Block& block) {
  const Lock lock(mutex_);
  return registered_.contains(block.address);
}

}  // namespace gpumem
