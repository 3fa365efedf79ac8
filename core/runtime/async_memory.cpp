#include "core/runtime/async_memory.h"

#include "core/runtime/allocation.h"
#include "core/runtime/bookkeeping.h"
#include "core/runtime/out_of_memory.h"
#include "core/runtime/pool_controls.h"
#include "core/runtime/streams.h"
#include "core/runtime/trim.h"

namespace gpumem {
namespace {

struct StreamState {
  CUresult error = CUDA_SUCCESS;
  bool capturing = false;
};

// A stream can join a capture by waiting on an event, so while any is open the driver is asked.
StreamState state_of(CUstream stream) {
  if (!runtime().order.captures.any_open() && !runtime().faulted()) return {};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver.cuStreamIsCapturing(stream, &status);
  return {result, status != CU_STREAM_CAPTURE_STATUS_NONE};
}

bool arena_serves(const Device& device) {
  return runtime().settings.use_pool && device.properties.has_vmm && device.properties.has_pools &&
         !device.other_pool_chosen && !device.reuse_restricted && !runtime().pooling_stopped;
}

CUresult keep_implicit_order(StreamHeap& heap, CUstream stream) {
  ImplicitOrder& implicit = runtime().order.implicit;
  if (!implicit.has_work_since(heap.ordered, stream)) return CUDA_SUCCESS;
  const ImplicitOrder::Epoch epoch = implicit.end_epoch();
  GPUMEM_TRY(heap.follow_implicit_order(stream));
  raise_to(heap.ordered, epoch);
  return CUDA_SUCCESS;
}

CUresult from_arena(Device& device, StreamHeap& heap, CUstream stream, size_t bytes,
                    CUdeviceptr* address) {
  const size_t size = round_up(bytes, kAlignment);
  bool grew = false;
  while ((*address = heap.allocate(bytes)) == 0) {
    drain_pending(device);
    CUresult result = device.arena.refill(heap, size, grew);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      // The host must not wait if that can be helped, and a stream only as a last resort.
      release_without_waiting(device);
      result = device.arena.refill(heap, size, grew);
      if (result == CUDA_ERROR_OUT_OF_MEMORY && device.arena.borrow(heap, stream, size)) continue;
      if (result == CUDA_SUCCESS) device.account.statistics.rescued.add();
    }
    GPUMEM_TRY(result);
  }
  if (grew) device.account.statistics.misses.add();
  return CUDA_SUCCESS;
}

// `from_default_pool`: the allocation shows in what the default pool holds.
CUresult from_driver(Forward forward, CUdeviceptr* address, size_t bytes, Device& device,
                     bool from_default_pool) {
  if (!from_default_pool || !device.uses_driver_pool()) {
    return forward_allocation(Heap::kDriverAsync, address, bytes, device, nullptr, forward);
  }
  drain_pending(device);
  GPUMEM_TRY(device.account.statistics.driver_allocations.time(forward));
  admit_address(Heap::kDriverPoolAsync, *address, bytes, device, nullptr);
  return CUDA_SUCCESS;
}

// The memory belongs to the graph, which takes it when it is launched.
CUresult allocate_in_capture(Forward forward, Device& device) {
  GPUMEM_TRY(retry_on_any_device(forward));
  device.account.statistics.count(Call::kCaptured);
  device.account.statistics.forwarded.add();
  return CUDA_SUCCESS;
}

// For a block that this stream's heap cannot take: it waits for a fence of its own.
CUresult hold_until_fence(Block* block, StreamHeap& heap, CUstream stream) {
  Stamp stamp = 0;
  if (const CUresult error = heap.record_fence(stream, stamp); error != CUDA_SUCCESS) {
    return unclaim(block, error);
  }
  Device& device = runtime().device_of(*block);
  device.account.statistics.count(Call::kFreeAsync);
  discharge(*block);
  device.pending.push(block, {heap.timeline(), stamp});
  return CUDA_SUCCESS;
}

// Leaves the block to the driver.
CUresult forward_async_free(Block* block, Forward forward, CUstream stream) {
  const bool whole = block->heap == Heap::kBlockCache || block->heap == Heap::kDriverDevice;
  const bool counts_as_idle = is_in_driver_pool(block->heap);
  const size_t size = block->size;
  GPUMEM_TRY(forward_free(block, Call::kFreeAsync, forward));
  if (counts_as_idle || runtime().settings.backend() == Backend::kNone) return CUDA_SUCCESS;
  Context* context = context_of(stream);
  if (context == nullptr) return CUDA_SUCCESS;
  context->start_callback_thread();
  context->fences.driver_frees().note_async_free(size);
  if (whole && !is_default_stream(stream)) {
    runtime().streams.find_or_open(stream, *context);  // So that its destruction is noticed.
    context->closing_streams.note_free(stream);
  }
  return CUDA_SUCCESS;
}

// A graph's block, or one from another process's pool.
CUresult free_unknown_async(CUdeviceptr address, bool already_free, Forward forward,
                            CUstream stream) {
  GPUMEM_TRY(free_unknown(address, already_free, forward));
  Context* context = address == 0 || state_of(stream).capturing ? nullptr : context_of(stream);
  if (context != nullptr) context->start_callback_thread();
  return CUDA_SUCCESS;
}

// Without a fence or a heap for the stream, which gpumem can no longer keep track of.
CUresult free_from_callback(Block* block, CUstream stream) {
  const CUhostFn give_to_arena = [](void* freed) {
    discharge(*static_cast<Block*>(freed));
    keep(static_cast<Block*>(freed));
  };
  Statistics& statistics = account_of(*block).statistics;
  const CUresult result = driver.cuLaunchHostFunc(stream, give_to_arena, block);
  if (result != CUDA_SUCCESS) return unclaim(block, result);
  statistics.count(Call::kFreeAsync);
  return CUDA_SUCCESS;
}

CUresult try_free_async(Forward forward, CUdeviceptr address, CUstream stream) {
  const auto [block, already_free] = runtime().table.claim(address);
  if (block == nullptr) return free_unknown_async(address, already_free, forward, stream);
  if (is_forwarded(block->heap) || is_in_driver_pool(block->heap)) {
    return forward_async_free(block, forward, stream);
  }
  const StreamState state = state_of(stream);
  if (state.error != CUDA_SUCCESS) return unclaim(block, state.error);
  // A capture may free only what a graph allocated.
  if (state.capturing || is_pinned(block->heap)) return unclaim(block, CUDA_ERROR_INVALID_VALUE);
  if (runtime().pooling_stopped) {
    return is_in_arena(block->heap) ? free_from_callback(block, stream)
                                    : forward_async_free(block, forward, stream);
  }
  StreamHeap* heap = heap_of(stream);
  if (heap == nullptr) return unclaim(block, CUDA_ERROR_INVALID_CONTEXT);
  // Before the free has a stamp, which a wait on another thread could retire at once.
  if (const CUresult error = keep_implicit_order(*heap, stream); error != CUDA_SUCCESS) {
    return unclaim(block, error);
  }

  Device& device = runtime().device_of(*block);
  if (block->heap == Heap::kArena && heap->device() == block->device) {
    device.return_quota(block->requested);
    heap->free(block, stream);
    return CUDA_SUCCESS;
  }
  if (block->heap == Heap::kBlockCache &&
      (block->no_reuse || device.idle_bytes() + block->size > device.idle_bound())) {
    return forward_async_free(block, forward, stream);
  }
  return hold_until_fence(block, *heap, stream);
}

}  // namespace

CUresult allocate_async(Forward forward, CUdeviceptr* address, size_t bytes, CUstream stream) {
  Context* context = address == nullptr || bytes == 0 ? nullptr : context_of(stream);
  const StreamState state = state_of(stream);
  if (context == nullptr || state.error != CUDA_SUCCESS) return retry_on_any_device(forward);
  Device& device = context->device;
  if (state.capturing) return allocate_in_capture(forward, device);
  const bool pooled = arena_serves(device) && is_poolable(bytes, device.account);
  if (!pooled) context->start_callback_thread();
  GPUMEM_TRY(allocate_on(device, bytes, address, [&] {
    if (!pooled) return from_driver(forward, address, bytes, device, !device.other_pool_chosen);
    return from_arena(device, *heap_of(stream), stream, bytes, address);
  }));
  if (!pooled) device.account.statistics.count(Call::kMallocAsync);
  fill_on_stream(*address, bytes, stream);
  return CUDA_SUCCESS;
}

CUresult allocate_from_pool(Forward forward, CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
                            CUstream stream) {
  Context* context = address == nullptr || bytes == 0 ? nullptr : context_of(stream);
  const StreamState state = state_of(stream);
  if (context == nullptr || state.error != CUDA_SUCCESS) return retry_on_any_device(forward);
  if (state.capturing) return allocate_in_capture(forward, context->device);
  context->start_callback_thread();
  // A pool need not be on the stream's device, or on any.
  Device* owner = device_holding(pool);
  if (owner == nullptr) return retry_out_of_pinned_memory(forward);
  Device& device = *owner;
  GPUMEM_TRY(allocate_on(device, bytes, address, [&] {
    return from_driver(forward, address, bytes, device, pool == device.default_pool());
  }));
  device.account.statistics.count(Call::kMallocFromPool);
  fill_on_stream(*address, bytes, stream);
  return CUDA_SUCCESS;
}

CUresult free_async(Forward forward, CUdeviceptr address, CUstream stream) {
  return retry_on_any_device([&] { return try_free_async(forward, address, stream); });
}

}  // namespace gpumem
