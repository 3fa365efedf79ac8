#include "core/runtime/device_memory.h"

#include "core/runtime/allocation.h"
#include "core/runtime/bookkeeping.h"
#include "core/runtime/out_of_memory.h"
#include "core/runtime/trim.h"
#include "core/runtime/waiting_free.h"

namespace gpumem {
namespace {

CUresult from_new_block(Context& context, size_t bytes, CUdeviceptr* address) {
  Block* block = nullptr;
  GPUMEM_TRY(context.cache.create(bytes, context.device.idle_bound(), block));
  context.device.account.statistics.misses.add();
  *address = block->address;
  admit_new(block, bytes, context.device, &context);
  return CUDA_SUCCESS;
}

CUresult from_block_cache(Context& context, size_t bytes, CUdeviceptr* address) {
  Device& device = context.device;
  Block* block = context.cache.reuse(bytes);
  if (block == nullptr && device.pending.bytes() > 0) {
    drain_pending(device);
    block = context.cache.reuse(bytes);
  }
  if (block == nullptr) return from_new_block(context, bytes, address);
  *address = block->address;
  admit(block, bytes, device, &context);
  return CUDA_SUCCESS;
}

CUresult from_arena(Context& context, size_t bytes, CUdeviceptr* address) {
  Device& device = context.device;
  StreamHeap& heap = device.arena.malloc_heap();
  const size_t size = round_up(bytes, kAlignment);
  Block* block = heap.take(size);
  if (block == nullptr) drain_pending(device);
  bool grew = false;
  for (; block == nullptr; block = heap.take(size)) {
    GPUMEM_TRY(device.arena.refill(heap, size, grew));
  }
  if (grew) device.account.statistics.misses.add();
  *address = block->address;
  admit(block, bytes, device, &context);
  return CUDA_SUCCESS;
}

CUresult from_driver_pool(Context& context, size_t bytes, CUdeviceptr* address) {
  Device& device = context.device;
  drain_pending(device);
  context.start_callback_thread();
  const RelaxedCapture relaxed;
  CUstream stream = nullptr;
  GPUMEM_TRY(context.own_stream(stream));
  GPUMEM_TRY(device.account.statistics.driver_allocations.time([&] {
    return driver.cuMemAllocFromPoolAsync(address, bytes, device.default_pool(), stream);
  }));
  // The block must be ready for every stream.
  if (const CUresult result = driver.cuStreamSynchronize(stream); result != CUDA_SUCCESS) {
    driver.cuMemFreeAsync(*address, stream);
    return result;
  }
  admit_address(Heap::kDriverPool, *address, bytes, device, &context);
  return CUDA_SUCCESS;
}

CUresult allocate_as(Call call, Forward forward, CUdeviceptr* address, size_t bytes) {
  Context* context = runtime().current_context();
  if (context == nullptr || address == nullptr || bytes == 0) return forward();
  Device& device = context->device;
  const Backend backend =
      is_poolable(bytes, device.account) && has_pools(*context) && !runtime().pooling_stopped
          ? runtime().settings.backend()
          : Backend::kNone;
  const bool ask_driver = backend != Backend::kNone && driver_may_refuse();
  GPUMEM_TRY(allocate_on(device, bytes, address, [&] {
    // The driver gives its own answer, and the block can be cached all the same.
    if (ask_driver && backend == Backend::kBlockCache)
      return from_new_block(*context, bytes, address);
    switch (ask_driver ? Backend::kNone : backend) {
      case Backend::kBlockCache: return from_block_cache(*context, bytes, address);
      case Backend::kArena: return from_arena(*context, bytes, address);
      case Backend::kDriverPool: return from_driver_pool(*context, bytes, address);
      default:
        return forward_allocation(Heap::kDriverDevice, address, bytes, context->device, context,
                                  forward);
    }
  }));
  device.account.statistics.count(call);
  fill_now(*address, bytes, *context);
  return CUDA_SUCCESS;
}

// The program vouches that the block is no longer in use, but the stream that it came from may
// still be running the block's previous user. So it goes back there.
CUresult free_async_block_now(Block* block) {
  Context* context = runtime().current_context();
  const CUresult result =
      (context != nullptr ? context->fences : *block->stream->context()).flush_output();
  // Without an event to wait for, the free goes on all the same.
  if (result != CUDA_SUCCESS && result != kRefused && result != CUDA_ERROR_OUT_OF_MEMORY) {
    return unclaim(block, result);
  }
  account_of(*block).statistics.count(Call::kFree);
  discharge(*block);
  block->stream->put(block);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult allocate(Forward forward, CUdeviceptr* address, size_t bytes) {
  return allocate_as(Call::kMalloc, forward, address, bytes);
}

CUresult allocate_pitched(Forward forward, CUdeviceptr* address, size_t* pitch, size_t width,
                          size_t height, unsigned element_size) {
  Context* context = runtime().current_context();
  if (context == nullptr || pitch == nullptr || width > SIZE_MAX / 2 ||
      (element_size != 4 && element_size != 8 && element_size != 16)) {
    return forward();
  }
  const size_t row = round_up(width, context->device.properties.pitch_alignment);
  size_t bytes = 0;
  if (__builtin_mul_overflow(row, height, &bytes)) return forward();
  bool forwarded = false;
  const auto by_driver = [&] {
    forwarded = true;
    return forward();
  };
  GPUMEM_TRY(allocate_as(Call::kMallocPitch, by_driver, address, bytes));
  if (!forwarded) *pitch = row;
  return CUDA_SUCCESS;
}

CUresult allocate_managed(Forward forward, CUdeviceptr* address, size_t bytes, unsigned /*flags*/) {
  Context* context = runtime().current_context();
  if (context == nullptr || address == nullptr || bytes == 0) return forward();
  const auto attempt = [&] {
    return forward_allocation(Heap::kDriverManaged, address, bytes, context->device, context,
                              forward);
  };
  // The driver may grant more than the machine has. If it refuses, emptying a cache will not help.
  const bool could_fit = bytes <= runtime().pinned.total + context->device.account.total;
  GPUMEM_TRY(could_fit ? retry_out_of_memory(&context->device, 0, attempt) : attempt());
  context->device.account.statistics.count(Call::kMallocManaged);
  return CUDA_SUCCESS;
}

CUresult free_now(Forward forward, CUdeviceptr address) {
  const auto [block, already_free] = runtime().table.claim(address);
  if (block == nullptr) return free_unknown(address, already_free, forward);
  switch (block->heap) {
    case Heap::kArena: return free_async_block_now(block);
    case Heap::kArenaWhole:
    case Heap::kBlockCache:
    case Heap::kDriverPool: return free_device_block(block);
    case Heap::kPinnedCache: return unclaim(block, CUDA_ERROR_INVALID_VALUE);
    default: return forward_free(block, Call::kFree, forward);
  }
}

CUresult get_memory_info(Forward forward, size_t* free, size_t* total) {
  Context* context = runtime().current_context();
  if (context == nullptr) return forward();
  Device& device = context->device;
  if (device.overdue_bytes() > 0) {
    runtime().order.skipped_waits.complete();
    finish_driver_frees(device);
  }
  GPUMEM_TRY(forward());
  if (free != nullptr) {
    size_t releasable = device.releasable_bytes();
    for (Context& each : device.contexts)
      releasable = excess(releasable, each.cache.stranded_bytes());
    *free = std::min({*free + releasable, device.account.total, device.quota_left()});
  }
  if (total != nullptr) *total = std::min(*total, device.limit.value_or(SIZE_MAX));
  return CUDA_SUCCESS;
}

}  // namespace gpumem
