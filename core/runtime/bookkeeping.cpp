#include "core/runtime/bookkeeping.h"

#include "core/blocks/block_records.h"

namespace gpumem {
namespace {

void forget(Block* block) {
  discharge(*block);
  note_release(*block);
  recycle_record(block);
}

void return_to_driver_pool(Block* block) {
  Runtime& process = runtime();
  process.table.erase(block);
  const RelaxedCapture relaxed;
  CUstream stream = nullptr;
  if (block->context->own_stream(stream) == CUDA_SUCCESS) {
    driver.cuMemFreeAsync(block->address, stream);
    // Lets every other stream have the bytes at once. Behind a skipped wait, it would block.
    if (process.order.skipped_waits.completed_until() == kEndOfTime)
      driver.cuStreamSynchronize(stream);
    note_release(*block);
  }
  recycle_record(block);
}

}  // namespace

Account& account_of(const Block& block) {
  return is_pinned(block.heap) ? runtime().pinned : runtime().device_of(block).account;
}

BlockCache& cache_of(const Block& block) {
  return block.heap == Heap::kPinnedCache ? *block.context->pinned_caches[block.pinned_flags]
                                          : block.context->cache;
}

void admit(Block* block, size_t bytes, const Device& device, Context* context) {
  block->device = static_cast<uint8_t>(device.properties.ordinal);
  block->context = context;
  Account& account = account_of(*block);
  account.usage.charge(bytes, false);
  block->hand_out(bytes);
}

void admit_new(Block* block, size_t bytes, const Device& device, Context* context) {
  admit(block, bytes, device, context);
  // A graph may free a block unseen, and a reset on another thread may not have been noted yet.
  if (Block* stale = runtime().table.insert(block)) forget(stale);
}

void admit_address(Heap heap, Address address, size_t bytes, Device& device, Context* context) {
  Block* block = new_record();
  block->address = address;
  block->size = round_up(bytes, kAlignment);
  block->heap = heap;
  block->device = static_cast<uint8_t>(device.properties.ordinal);
  if (is_forwarded(heap)) {
    account_of(*block).add_held(block->size);
    account_of(*block).statistics.forwarded.add();
  } else if (device.driver_pool().note_allocation(block->size)) {
    device.account.statistics.misses.add();
  }
  admit_new(block, bytes, device, context);
}

CUresult forward_allocation(Heap heap, const CUdeviceptr* address, size_t bytes, Device& device,
                            Context* context, Forward forward) {
  Account& account = is_pinned(heap) ? runtime().pinned : device.account;
  const Time start = now();
  const CUresult result = forward();
  const Duration spent = now() - start;
  account.statistics.driver_allocations.add(spent);
  GPUMEM_TRY(result);
  if (runtime().settings.backend() == Backend::kNone && heap != Heap::kDriverManaged &&
      account.shadow.would_hit(bytes)) {
    account.statistics.poolable.add(spent);
  }
  // What a green context allocates belongs to the primary one.
  const bool owned = context != nullptr && context->origin != Context::Origin::kGreen;
  admit_address(heap, *address, bytes, device, owned ? context : nullptr);
  return CUDA_SUCCESS;
}

void discharge(const Block& block) {
  Runtime& process = runtime();
  Account& account = account_of(block);
  account.usage.release(block.requested, block.heap == Heap::kArena);
  if (block.heap == Heap::kBlockCache || block.heap == Heap::kPinnedCache) {
    cache_of(block).note_freed(block);
  }
  if (!is_pinned(block.heap) && block.heap != Heap::kDriverManaged) {
    process.device_of(block).return_quota(block.requested);
  }
}

void note_release(const Block& block) {
  if (is_in_driver_pool(block.heap)) {
    runtime().device_of(block).driver_pool().note_free(block.size);
  } else {
    account_of(block).remove_held(block.size);
  }
}

CUresult unclaim(Block* block, CUresult error) {
  block->live = true;
  return error;
}

CUresult forward_free(Block* block, Call call, Forward forward) {
  Runtime& process = runtime();
  process.order.skipped_waits.complete();
  Account& account = account_of(*block);
  process.table.erase(block);  // First: another thread may get this address as soon as it is free.
  const CUresult result =
      is_in_driver_pool(block->heap) ? forward() : account.statistics.driver_releases.time(forward);
  if (result != CUDA_SUCCESS) {
    process.table.insert(block);
    return unclaim(block, result);
  }
  account.statistics.count(call);
  if (process.settings.backend() == Backend::kNone && block->heap != Heap::kDriverManaged) {
    account.shadow.note_free(block->requested);
  }
  forget(block);
  return CUDA_SUCCESS;
}

CUresult free_unknown(Address address, bool already_free, Forward forward) {
  if (already_free || runtime().arena_holding(address) != nullptr) {
    GPUMEM_TRY(sticky_error());
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (address != 0) runtime().order.skipped_waits.complete();
  return forward();
}

void keep(Block* block) {
  if (is_in_arena(block->heap)) {
    block->heap = Heap::kArenaWhole;
    runtime().device_of(*block).arena.malloc_heap().put(block);
  } else if (block->heap == Heap::kDriverPool) {
    return_to_driver_pool(block);
  } else {
    cache_of(*block).keep(block);
  }
}

void drain_pending(Device& device) {
  device.pending.drain([](Block* block) {
    std::optional<Gate::Pass> alive;
    // Such a block is freed on a stream of its context, which another thread may be destroying.
    if (block->heap == Heap::kDriverPool &&
        !alive.emplace(block->context->fences.source().lifetime))
      return false;
    keep(block);
    return true;
  });
}

CUresult sticky_error() {
  if (!runtime().faulted()) return CUDA_SUCCESS;
  CUstreamCaptureStatus status{};
  const CUresult result = driver.cuStreamIsCapturing(CU_STREAM_PER_THREAD, &status);
  return is_sticky(result) ? result : CUDA_SUCCESS;
}

}  // namespace gpumem
