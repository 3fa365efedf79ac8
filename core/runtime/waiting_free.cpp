#include "core/runtime/waiting_free.h"

#include "core/blocks/block_records.h"
#include "core/runtime/bookkeeping.h"
#include "core/runtime/trim.h"

namespace gpumem {
namespace {

bool is_whole_allocation(const Block& block) {
  return block.heap == Heap::kBlockCache || block.heap == Heap::kPinnedCache;
}

// While a capture is open, only the driver's own free can wait for the context without ending it.
CUresult wait_by_freeing_a_decoy(Context& context) {
  const ContextScope scope(context.handle());
  CUdeviceptr decoy = 0;
  const CUresult result = driver.cuMemAlloc(&decoy, 1);
  if (result == CUDA_SUCCESS) return driver.cuMemFree(decoy);
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  void* pinned_decoy = nullptr;  // The card is full, but this kind of free waits too.
  GPUMEM_TRY(driver.cuMemHostAlloc(&pinned_decoy, 1, 0));
  return driver.cuMemFreeHost(pinned_decoy);
}

// Leaves the wait, and any error, to the driver.
CUresult free_through_driver(Block* block) {
  const bool whole = is_whole_allocation(*block);
  const CUresult result =
      whole ? cache_of(*block).release(block) : wait_by_freeing_a_decoy(*block->context);
  if (result != CUDA_SUCCESS) return unclaim(block, result);
  discharge(*block);
  whole ? recycle_record(block) : keep(block);
  return CUDA_SUCCESS;
}

// Another context's fault is not this free's to report, and means that its work has ended.
CUresult wait_for_other(Context& other) {
  const CUresult result = other.fences.wait();
  return result == CUDA_SUCCESS || is_sticky(result) ? CUDA_SUCCESS : kRefused;
}

CUresult wait_for_other_cards(const Device& device) {
  CUresult result = CUDA_SUCCESS;
  runtime().for_each_context([&](Context& other) {
    if (result == CUDA_SUCCESS && &other.device != &device) result = wait_for_other(other);
  });
  return result;
}

CUresult wait_for_users(const Block& block) {
  Context& context = *block.context;
  GPUMEM_TRY(context.fences.wait());
  // Any card can copy a block. The driver makes that part of the work of the block's context, but
  // only for a block that it knows as that context's.
  if (block.heap != Heap::kBlockCache) return wait_for_other_cards(context.device);
  for (Context* peer : context.peers()) GPUMEM_TRY(wait_for_other(*peer));
  return CUDA_SUCCESS;
}

// Holds the block back until its fence completes. With half the bound pending, a thread that is
// running ahead waits for the oldest, so that the next allocation finds a block and the heap stops
// growing.
CUresult defer(Block* block, size_t bound) {
  Context& context = *block->context;
  Device& device = context.device;
  Stamp stamp = 0;
  GPUMEM_TRY(context.free_policy.defer(stamp));
  discharge(*block);
  device.pending.push(block, {&context.fences.timeline(), stamp});
  while (Activity::thread_is_ahead() && device.pending.bytes() > bound / 2) {
    const std::optional<PendingBlocks::Fence> oldest = device.pending.oldest();
    if (!oldest || oldest->timeline->wait(oldest->stamp) != CUDA_SUCCESS) break;
    drain_pending(device);
  }
  return CUDA_SUCCESS;
}

// No fence could be had. A free must not fail for that.
bool needs_driver(CUresult result) {
  return result == kRefused || result == CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult free_for(Reason& reason, Block* block) {
  Context& context = *block->context;
  Device& device = context.device;
  const size_t bound = device.idle_bound();
  if (is_whole_allocation(*block) && (block->no_reuse || block->size > bound)) {
    reason = block->no_reuse ? Reason::kNoReuse : Reason::kAtBound;
    return free_through_driver(block);
  }
  if (runtime().order.captures.may_forbid_caller()) {
    reason = runtime().pooling_stopped ? Reason::kPoolingStopped : Reason::kCaptureOpen;
    return free_through_driver(block);
  }
  const bool must_evict = context.eviction_due != 0 || device.idle_bytes() + block->size > bound;
  reason = context.free_policy.choose();
  if (reason == Reason::kEventRequested || reason == Reason::kDeferredRequested) {
    if (context.has_peers()) reason = Reason::kSeveralContexts;
    if (must_evict) reason = Reason::kAtBound;
  }

  const bool deferred = reason == Reason::kDeferredRequested;
  const CUresult result = deferred ? defer(block, bound)
                          : reason == Reason::kEventRequested
                              ? context.free_policy.skip_wait(reason)
                              : wait_for_users(*block);
  if (needs_driver(result)) {
    reason = result == kRefused ? Reason::kCaptureOpen : Reason::kAtBound;
    return free_through_driver(block);
  }
  if (result != CUDA_SUCCESS) return unclaim(block, result);
  if (deferred) return CUDA_SUCCESS;
  discharge(*block);
  keep(block);
  if (must_evict) evict_after_wait(context);
  return CUDA_SUCCESS;
}

// The driver waits for the block's own context, and for no other on that card. Whether it waits
// for other cards is not known, so this does.
CUresult wait_and_keep_pinned(Block* block) {
  Context& context = *block->context;
  if (block->no_reuse || block->size > pinned_idle_bound() ||
      runtime().order.captures.may_forbid_caller())
    return free_through_driver(block);
  const CUresult result = wait_for_users(*block);
  if (needs_driver(result)) return free_through_driver(block);
  if (result != CUDA_SUCCESS) return unclaim(block, result);
  discharge(*block);
  keep(block);
  evict_pinned_after_wait(context);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult free_device_block(Block* block) {
  Statistics& statistics = account_of(*block).statistics;
  block->context->fences.driver_frees().note_hidden_wait();
  Reason reason{};
  GPUMEM_TRY(free_for(reason, block));
  statistics.count(Call::kFree);
  statistics.count(reason);
  return CUDA_SUCCESS;
}

CUresult free_pinned_block(Block* block) {
  block->context->fences.driver_frees().note_hidden_wait();
  GPUMEM_TRY(wait_and_keep_pinned(block));
  runtime().pinned.statistics.count(Call::kFreeHost);
  return CUDA_SUCCESS;
}

}  // namespace gpumem
