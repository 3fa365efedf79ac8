// The way of a free: claim the block, notify, order the free after its users, count, recycle.
#include "core/allocator/allocator.h"
#include "core/base/cancellation.h"

namespace gpumem {
namespace {

// The driver's own answer to a bad free: a fault or a capture comes before the pointer.
CUresult refuse(const FreeRequest& request) {
  const Address nowhere = unknown_address();
  if (request.stream != nullptr) return driver.cuMemFreeAsync(nowhere, request.stream);
  const CUresult result =
      (request.call == Call::kFreeHost ? kPinnedMemory : kDeviceMemory).release(nowhere);
  const bool is_bad_array = request.call == Call::kFreeArray && result == CUDA_ERROR_INVALID_VALUE;
  return is_bad_array ? CUDA_ERROR_CONTEXT_IS_DESTROYED : result;
}

}  // namespace

CUresult Allocator::free(const FreeRequest& request) {
  if (in_host_callback()) return request.forward();
  const NoCancellation no_cancellation;
  const CallTimer timer;
  const auto [block, already_free] = registry_.table.claim(request.address);
  CUresult result = CUDA_SUCCESS;
  if (block == nullptr) {
    result = rescue_.retry([&, is_idle = already_free] { return free_unknown(request, is_idle); });
  } else {
    Account& account = pool_of(*block).account;
    Event event = account.event(Record::kFree, request.call, request.stream, request.address,
                                block->requested);
    account.tell(observer_, event);
    result = rescue_.retry([&, claimed = block] { return free_claimed(claimed, request); });
    if (result != CUDA_SUCCESS) {
      event.kind = Record::kRestore;
      account.tell(observer_, event);
      block->restore();
    }
    timer.add_to(account.statistics.call_nanoseconds);
  }
  if (result == CUDA_ERROR_INVALID_VALUE && observer_ != nullptr)
    observer_->explain_bad_free(request.address);
  if (full_check_is_due()) registry_.check_invariants();
  return result;
}

CUresult Allocator::free_claimed(Block* block, const FreeRequest& request) {
  Pool& pool = pool_of(*block);
  const bool async = request.stream != nullptr;
  if (!pool.traits.caches || (async && pool.traits.backing == Pool::Backing::kDriverPool)) {
    return free_by_driver(block, request);
  }
  // The driver has a refusal of its own for managed memory.
  if (async && pool.is_managed()) return free_by_driver(block, request);
  if (async) return free_on_stream(block, request);
  if (request.call != pool.traits.kind.freed_by) return refuse(request);
  if (pool.traits.stream_ordered) return free_async_block_now(block);
  // The current context's fault counts too, whoever's the block is.
  if (ordering_.faulted && is_sticky(state_of(CU_STREAM_LEGACY).error)) return refuse(request);
  pool.context->driver_frees().note_hidden_wait();
  const Span span{block->address, block->end()};
  Reason reason{};
  GPUMEM_TRY(wait_and_free(block, request, reason));
  if (Context& context = *context_of(pool); &pool == &context.spill_pool)
    spill_.after_free(context.device, span);
  if (!pool.traits.kind.on_host) pool.account.statistics.count(reason);
  return CUDA_SUCCESS;
}

// By the program's own call, which leaves the wait and any error to the driver.
CUresult Allocator::free_by_driver(Block* block, const FreeRequest& request) {
  Pool& pool = pool_of(*block);
  ordering_.skipped_waits.complete();
  GPUMEM_TRY(pool.release(block, request.forward));
  const size_t size = block->size;
  count_free(*block, request.call);
  block->make_idle();
  recycle_record(block);

  // The driver holds on to a block that is freed on a stream until it sees a wait.
  if (request.stream == nullptr || pool.traits.backing == Pool::Backing::kDriverPool ||
      settings_.forwards_all())
    return CUDA_SUCCESS;
  Context* context = registry_.context_of(request.stream);
  if (context == nullptr) return CUDA_SUCCESS;
  context->own_streams().start_callback_thread();
  DriverFrees& frees = context->driver_frees();
  pool.traits.stream_ordered ? frees.note_free_to_pool(size) : frees.note_free_of_allocation(size);
  if (!pool.traits.stream_ordered && !is_default_stream(request.stream)) {
    registry_.find_or_open(request.stream);  // So that its destruction is noticed.
    context->own_streams().note_free(request.stream);
  }
  return CUDA_SUCCESS;
}

CUresult Allocator::free_on_stream(Block* block, const FreeRequest& request) {
  Pool& pool = pool_of(*block);
  Memory& memory = registry_.memory_of(pool);
  const bool driver_can_free =
      pool.traits.backing == Pool::Backing::kAllocation && pool.traits.kind.frees_on_stream;
  const StreamState state = state_of(request.stream);
  if (state.error != CUDA_SUCCESS) {
    // The driver's own refusal also ends a capture that the free would have joined.
    if (driver_can_free) return free_by_driver(block, request);
    refuse(request);
    return state.error;
  }
  // A capture may free only what a graph allocated.
  if (state.capturing || !pool.traits.kind.frees_on_stream) return refuse(request);
  // Once pooling has stopped, work may have been queued unseen, and no stream reuses the block.
  const bool stopped = ordering_.pooling_stopped;
  if (stopped && driver_can_free) return free_by_driver(block, request);
  if (stopped) ordering_.implicit.note_work_everywhere();
  Stream* stream = registry_.find_or_open(request.stream);
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  // Before the free has a stamp, which a wait on another thread could retire at once.
  GPUMEM_TRY(stream->keep_implicit_order(ordering_.implicit, request.stream));

  if (pool.is_stream_heap() && &static_cast<Context&>(stream->context).device == &memory &&
      !stopped) {
    StreamHeap& heap = static_cast<Arena&>(pool.store()).heap_of(*stream);
    memory.return_quota(block->requested);
    heap.free(block, request.stream);
    return CUDA_SUCCESS;
  }
  if (driver_can_free && (!memory.admits(*block) || memory.over_bound(block->size) > 0)) {
    return free_by_driver(block, request);
  }
  // This stream's heap cannot take the block, so it waits for a fence of its own.
  Stamp stamp = 0;
  GPUMEM_TRY(stream->record_fence(request.stream, stamp));
  count_free(*block, request.call);
  memory.pending.push(block, {&stream->timeline, stamp});
  return CUDA_SUCCESS;
}

// cudaFree of an async block does not wait. The program vouches that the block is no longer in use,
// but its stream may still be running the block's previous user. So it goes back there.
CUresult Allocator::free_async_block_now(Block* block) {
  auto& heap = static_cast<StreamHeap&>(pool_of(*block));
  ContextFences* current = registry_.current_context();
  const CUresult result = (current != nullptr ? current : heap.context)->flush_output();
  // Without an event to wait for, the free goes on all the same.
  if (result != kRefused && result != CUDA_ERROR_OUT_OF_MEMORY) GPUMEM_TRY(result);
  count_free(*block, Call::kFree);
  block->make_idle();
  // If GPUMEM_FREE=event has skipped a wait, work that the program thinks has ended may still run.
  if (ordering_.skipped_waits.completed_until() == kEndOfTime)
    heap.put_unused(block);
  else
    heap.put(block);
  return CUDA_SUCCESS;
}

// A bad pointer, a graph's block, or one from another process's pool.
CUresult Allocator::free_unknown(const FreeRequest& request, bool already_free) {
  if (already_free || registry_.arena_holding(request.address) != nullptr) return refuse(request);
  if (request.address == 0) return request.forward();
  ordering_.skipped_waits.complete();
  GPUMEM_TRY(request.forward());
  if (request.stream == nullptr || settings_.forwards_all() || state_of(request.stream).capturing)
    return CUDA_SUCCESS;
  if (Context* context = registry_.context_of(request.stream))
    context->own_streams().start_callback_thread();
  return CUDA_SUCCESS;
}

void Allocator::lose_blocks_of(Context& context, bool on_purpose) {
  const auto owned = [&](const Block& block) {
    const Pool& pool = pool_of(block);
    return pool.context == &context && !pool.traits.stream_ordered && !context.is_green;
  };
  for (Block* block : registry_.table.claim_all(owned)) {
    Pool& pool = pool_of(*block);
    Statistics& counters = pool.account.statistics;
    (on_purpose ? counters.reset_blocks : counters.abandoned_blocks).add();
    (on_purpose ? counters.reset_bytes : counters.abandoned_bytes).add(block->requested);
    const Event event =
        pool.account.event(Record::kDrop, {}, nullptr, block->address, block->requested);
    if (on_purpose)
      pool.account.tell(observer_, event);
    else if (observer_ != nullptr)
      observer_->record_if_program_goes_on(event);
    uncount(*block);
    block->make_idle();
    pool.lose(block);
  }
}

// The claimed block no longer counts as live.
void Allocator::uncount(const Block& block) {
  Pool& pool = pool_of(block);
  pool.account.usage.release(block.requested, pool.gauge());
  if (pool.traits.kind.limited) pool.account.return_quota(block.requested);
  pool.note_free(block);
}

void Allocator::count_free(const Block& block, Call call) {
  pool_of(block).account.statistics.count(call);
  uncount(block);
}

// All later work is ordered after the block's last use.
void Allocator::recycle(Block* block, Call call) {
  count_free(*block, call);
  block->make_idle();
  pool_of(*block).recycle(block);
}

}  // namespace gpumem
