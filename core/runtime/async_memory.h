// cudaMallocAsync and cudaFreeAsync. The fast paths are here, to be inlined into their hooks.
#pragma once

#include "core/runtime/runtime.h"

namespace gpumem {

// The stream's heap, if an allocation needs nothing else, and it can be had without a lock or a
// question about the stream.
[[gnu::always_inline]] inline StreamHeap* quick_heap(Runtime& process, CUstream stream,
                                                     Runtime::Detour handled = Runtime::kNoDetour) {
  if (process.off_fast_path(handled) || !is_programs_thread) return nullptr;
  if (!is_default_stream(stream)) return process.streams.cached(stream);
  Context* context = process.current_context();
  if (context == nullptr) return nullptr;
  if (stream == CU_STREAM_LEGACY) return &context->legacy_stream;
  return last_thread_stream.context == context ? last_thread_stream.heap : nullptr;
}

// The same for a free.
[[gnu::always_inline]] inline StreamHeap* ordered_heap(
    Runtime& process, CUstream stream, Runtime::Detour handled = Runtime::kNoDetour) {
  StreamHeap* heap = quick_heap(process, stream, handled);
  return heap == nullptr || process.order.implicit.has_work_since(heap->ordered, stream) ? nullptr
                                                                                         : heap;
}

[[gnu::always_inline]] inline bool allocate_from(StreamHeap* heap, CUdeviceptr* address,
                                                 size_t bytes) {
  return heap != nullptr && address != nullptr && bytes - 1 < SizeBins::kSizeLimit / 2 &&
         (*address = heap->allocate(bytes)) != 0;
}

[[gnu::always_inline]] inline bool allocate_async_quickly(Runtime& process, CUdeviceptr* address,
                                                          size_t bytes, CUstream stream) {
  return allocate_from(quick_heap(process, stream), address, bytes);
}

[[gnu::always_inline]] inline bool free_async_quickly(Runtime& process, CUdeviceptr address,
                                                      CUstream stream) {
  StreamHeap* heap = ordered_heap(process, stream);
  return heap != nullptr && heap->free(address, stream);
}

CUresult allocate_async(Forward forward, CUdeviceptr* address, size_t bytes, CUstream stream);
CUresult free_async(Forward forward, CUdeviceptr address, CUstream stream);

// A pool that the program names is the driver's business, and is only counted.
CUresult allocate_from_pool(Forward forward, CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
                            CUstream stream);

}  // namespace gpumem
