#include "core/runtime/pinned_memory.h"

#include "core/runtime/allocation.h"
#include "core/runtime/bookkeeping.h"
#include "core/runtime/out_of_memory.h"
#include "core/runtime/trim.h"
#include "core/runtime/waiting_free.h"

namespace gpumem {
namespace {

CUresult from_cache(Context& context, BlockCache& cache, size_t bytes, void** pointer) {
  if (Block* block = cache.reuse(bytes)) {
    *pointer = to_pointer(block->address);
    admit(block, bytes, context.device, &context);
    return CUDA_SUCCESS;
  }
  Block* block = nullptr;
  GPUMEM_TRY(cache.create(bytes, pinned_idle_bound(), block));
  runtime().pinned.statistics.misses.add();
  *pointer = to_pointer(block->address);
  admit_new(block, bytes, context.device, &context);
  return CUDA_SUCCESS;
}

CUresult from_driver(Context& context, Forward forward, size_t bytes, void** pointer) {
  CUdeviceptr address = 0;
  return forward_allocation(Heap::kDriverPinned, &address, bytes, context.device, &context, [&] {
    const CUresult result = forward();
    address = to_address(*pointer);
    return result;
  });
}

}  // namespace

CUresult allocate_pinned(Forward forward, void** pointer, size_t bytes, unsigned flags) {
  Runtime& process = runtime();
  Context* context = process.current_context();
  if (context == nullptr || pointer == nullptr || !is_poolable(bytes, process.pinned))
    return forward();
  const bool pooled = process.settings.use_pinned_pool && flags < Context::kPinnedFlagSets &&
                      has_pools(*context) && !process.pooling_stopped && !driver_may_refuse();
  const CUresult result = retry_out_of_pinned_memory([&] {
    return pooled ? from_cache(*context, *context->pinned_caches[flags], bytes, pointer)
                  : from_driver(*context, forward, bytes, pointer);
  });
  if (result != CUDA_SUCCESS) {
    *pointer = nullptr;
    process.pinned.statistics.failures.add();
    return result;
  }
  process.pinned.statistics.count(Call::kMallocHost);
  fill_host(*pointer, bytes);
  return CUDA_SUCCESS;
}

CUresult free_pinned(Forward forward, void* pointer) {
  const auto [block, already_free] = runtime().table.claim(to_address(pointer));
  if (block == nullptr) return free_unknown(to_address(pointer), already_free, forward);
  if (block->heap == Heap::kPinnedCache) return free_pinned_block(block);
  if (is_forwarded(block->heap)) return forward_free(block, Call::kFreeHost, forward);
  return unclaim(block, CUDA_ERROR_INVALID_VALUE);
}

}  // namespace gpumem
