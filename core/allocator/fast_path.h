// The stream-ordered calls, when they need nothing but their stream's heap.
#pragma once

#include "core/registry/registry.h"

namespace gpumem {

// These are inlined into the hooks, and make no virtual call unless there is an observer. Each
// returns false if the call has to go to the Allocator.

[[gnu::always_inline]] inline Stream* fast_stream(const Ordering& ordering, Registry& registry,
                                                  CUstream stream) {
  return ordering.allows_fast_path() && is_programs_thread ? registry.cached_stream(stream)
                                                           : nullptr;
}

template <Call kCall>
[[gnu::always_inline]] inline bool try_allocate(const Ordering& ordering, Registry& registry,
                                                Observer* observer, CUdeviceptr* address,
                                                size_t bytes, CUstream stream, auto is_its_pool) {
  Stream* known = fast_stream(ordering, registry, stream);
  if (known == nullptr || address == nullptr || bytes - 1 >= SizeBins::kSizeLimit / 2) return false;
  StreamHeap* heap = known->heap_to_use(is_its_pool);
  if (heap == nullptr || (*address = heap->allocate(bytes, kCall)) == 0) return false;
  if (observer != nullptr)
    heap->account.tell(observer,
                       heap->account.event(Record::kAllocate, kCall, stream, *address, bytes));
  return true;
}

[[gnu::always_inline]] inline bool try_allocate_async(const Ordering& ordering, Registry& registry,
                                                      Observer* observer, CUdeviceptr* address,
                                                      size_t bytes, CUstream stream) {
  return try_allocate<Call::kMallocAsync>(
      ordering, registry, observer, address, bytes, stream,
      [](const ProgramPool& each) { return each.is_current.load(); });
}

[[gnu::always_inline]] inline bool try_allocate_from_pool(const Ordering& ordering,
                                                          Registry& registry, Observer* observer,
                                                          CUdeviceptr* address, size_t bytes,
                                                          CUmemoryPool pool, CUstream stream) {
  return pool != nullptr && try_allocate<Call::kMallocFromPool>(
                                ordering, registry, observer, address, bytes, stream,
                                [=](const ProgramPool& each) { return each.handle == pool; });
}

[[gnu::always_inline]] inline bool try_free_async(const Ordering& ordering, Registry& registry,
                                                  Observer* observer, CUdeviceptr address,
                                                  CUstream stream) {
  Stream* known = fast_stream(ordering, registry, stream);
  if (known == nullptr || known->lacks_implicit_order(ordering.implicit, stream)) return false;
  StreamHeap* heap = known->last_used();
  if (heap == nullptr) return false;
  if (observer == nullptr) return heap->free(address, stream);
  Block* block = heap->claim(address);
  if (block == nullptr) return false;
  heap->account.tell(observer, heap->account.event(Record::kFree, Call::kFreeAsync, stream, address,
                                                   block->requested));
  heap->free(block, stream);
  return true;
}

}  // namespace gpumem
