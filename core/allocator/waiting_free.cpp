// cudaFree, cudaFreeHost and cudaFreeArray of pooled blocks: the frees that programs lean on as a
// wait.
#include "core/allocator/allocator.h"

namespace gpumem {
namespace {

// While a capture is open, only the driver's own free can wait for the context without ending it.
CUresult wait_by_freeing_a_decoy(const ContextFences& context) {
  const ContextScope scope(context.handle());
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  for (const MemoryKind* kind : {&kDeviceMemory, &kPinnedMemory}) {  // The card may be full.
    Address decoy = 0;
    if (result == CUDA_ERROR_OUT_OF_MEMORY) result = kind->allocate(&decoy, 1, 0);
    if (result == CUDA_SUCCESS) return kind->release(decoy);
  }
  return result;
}

}  // namespace

CUresult Allocator::wait_and_free(Block* block, const FreeRequest& request, Reason& reason) {
  Pool& pool = pool_of(*block);
  Context& context = *context_of(pool);
  Memory& memory = registry_.memory_of(pool);
  if (pool.traits.backing == Pool::Backing::kAllocation && !memory.admits(*block)) {
    reason = block->marks.get().changed ? Reason::kNoReuse : Reason::kAtBound;
    return free_by_driver(block, request);
  }
  if (ordering_.captures.may_forbid_caller()) {
    reason = ordering_.pooling_stopped ? Reason::kPoolingStopped : Reason::kCaptureOpen;
    return free_without_fence(block, request);
  }
  const bool must_evict =
      (!memory.on_host() && context.eviction_due != 0) || memory.over_bound(block->size) > 0;
  reason = pool.traits.kind.frees_on_stream ? context.free_policy.choose() : Reason::kDefault;
  if (reason == Reason::kEventRequested || reason == Reason::kDeferredRequested) {
    if (context.has_peers()) reason = Reason::kSeveralContexts;
    if (must_evict) reason = Reason::kAtBound;
  }

  const bool deferred = reason == Reason::kDeferredRequested;
  const CUresult result = deferred ? defer(block, memory)
                          : reason == Reason::kEventRequested
                              ? context.free_policy.skip_wait(reason)
                              : wait_for_users(pool);
  // No fence could be had. A free must not fail for that.
  if (result == kRefused || result == CUDA_ERROR_OUT_OF_MEMORY) {
    reason = result == kRefused ? Reason::kCaptureOpen : Reason::kAtBound;
    return free_without_fence(block, request);
  }
  if (result != CUDA_SUCCESS || deferred) return result;
  recycle(block, request.call);
  if (must_evict) {
    const TimedPart timed;
    reclaimer_.after_free(memory, context);
  }
  return CUDA_SUCCESS;
}

CUresult Allocator::free_without_fence(Block* block, const FreeRequest& request) {
  const Pool& pool = pool_of(*block);
  if (pool.traits.backing == Pool::Backing::kAllocation) return free_by_driver(block, request);
  GPUMEM_TRY(wait_by_freeing_a_decoy(*pool.context));
  recycle(block, request.call);
  return CUDA_SUCCESS;
}

// The driver waits for the block's own context, and for no other on that card. Another card can use
// device memory through peer access, or in a copy, which the driver makes part of the work of the
// block's context if it knows the block as that context's. Any card can use pinned and managed
// memory.
CUresult Allocator::wait_for_users(const Pool& pool) {
  Context& context = *context_of(pool);
  GPUMEM_TRY(context.wait(true));
  const bool only_peers =
      pool.traits.backing == Pool::Backing::kAllocation && !pool.traits.kind.host_can_read;
  for (Context* other : only_peers ? context.peers() : registry_.contexts()) {
    // Another context's fault is not this free's to report, and means that its work has ended.
    const CUresult result = &other->device == &context.device ? CUDA_SUCCESS : other->wait();
    if (result != CUDA_SUCCESS && !is_sticky(result)) return kRefused;
  }
  return CUDA_SUCCESS;
}

// Holds the block back until its fence completes. With half the bound pending, a thread that is
// running ahead waits for the oldest, so that the next allocation finds a block and the cache stops
// growing.
CUresult Allocator::defer(Block* block, Memory& memory) {
  Context& context = *context_of(pool_of(*block));
  Stamp stamp = 0;
  GPUMEM_TRY(context.free_policy.defer(stamp));
  count_free(*block, Call::kFree);
  memory.pending.push(block, {&context.timeline(), stamp});
  while (Activity::thread_is_ahead() && memory.pending.bytes() > memory.idle_bound() / 2 &&
         memory.pending.wait_for_oldest()) {
  }
  return CUDA_SUCCESS;
}

}  // namespace gpumem
