// cudaMallocAsync and cudaFreeAsync, when they need nothing but their stream's heap.
#pragma once

#include "core/registry/registry.h"

namespace gpumem {

// These are inlined into the hooks, and make no virtual call unless there is an observer. Each
// returns false if the call has to go to the Allocator.

[[gnu::always_inline]] inline StreamHeap* fast_heap(const Ordering& ordering, Registry& registry,
                                                    CUstream stream) {
  return ordering.allows_fast_path() && is_programs_thread ? registry.cached_heap(stream) : nullptr;
}

[[gnu::always_inline]] inline bool try_allocate_async(const Ordering& ordering, Registry& registry,
                                                      Observer* observer, CUdeviceptr* address,
                                                      size_t bytes, CUstream stream) {
  StreamHeap* heap = fast_heap(ordering, registry, stream);
  if (heap == nullptr || address == nullptr || bytes - 1 >= SizeBins::kSizeLimit / 2) return false;
  if ((*address = heap->allocate(bytes)) == 0) return false;
  if (observer != nullptr)
    heap->account.tell(observer, heap->account.event(Record::kAllocate, Call::kMallocAsync, stream,
                                                     *address, bytes));
  return true;
}

[[gnu::always_inline]] inline bool try_free_async(const Ordering& ordering, Registry& registry,
                                                  Observer* observer, CUdeviceptr address,
                                                  CUstream stream) {
  StreamHeap* heap = fast_heap(ordering, registry, stream);
  if (heap == nullptr || ordering.implicit.has_work_since(heap->ordered, stream)) return false;
  if (observer == nullptr) return heap->free(address, stream);
  Block* block = heap->claim(address);
  if (block == nullptr) return false;
  heap->account.tell(observer, heap->account.event(Record::kFree, Call::kFreeAsync, stream, address,
                                                   block->requested));
  heap->free(block, stream);
  return true;
}

}  // namespace gpumem
