// The way of an allocation: route, limit, attempt, reclaim and retry, count, fill, notify.
#include "core/allocator/allocator.h"
#include "core/base/cancellation.h"

namespace gpumem {

Allocator::Allocator(const Settings& settings, Ordering& ordering, Registry& registry,
                     Reclaimer& reclaimer, Rescue& rescue, Spill& spill, Failures& failures,
                     Observer* observer)
    : ordering_(ordering),
      registry_(registry),
      observer_(observer),
      settings_(settings),
      reclaimer_(reclaimer),
      rescue_(rescue),
      spill_(spill),
      failures_(failures) {
  if (!settings.use_pool || settings.limit || settings.fill != Fill::kOff)
    ordering.off_fast_path = true;
}

CUresult Allocator::allocate(Request&& request) {
  if (in_host_callback()) return request.forward();
  const CallTimer timer;
  const Route way = route(request);
  const CUresult result =
      way.pool != nullptr
          ? serve(way, request)
          : rescue_.retry(request.forward,
                          request.named_pool != nullptr ? &registry_.pinned : nullptr);
  if (way.context != nullptr && result == CUDA_ERROR_OUT_OF_MEMORY) {
    failures_.note(request.call == Call::kMallocHost ? registry_.pinned : way.context->device,
                   request.call, request.stream, request.bytes);
  }
  if (result == CUDA_SUCCESS) Failures::note_success();
  if (way.context != nullptr && way.pool == nullptr && result == CUDA_SUCCESS) {
    way.context->device.statistics.count(Call::kCaptured);
    way.context->device.statistics.forwarded.add();
    way.context->device.statistics.count(Left::kInCapture);
  }
  if (way.pool != nullptr) timer.add_to(way.pool->account.statistics.call_nanoseconds);
  if (full_check_is_due()) registry_.check_invariants();
  return result;
}

CUresult Allocator::serve(const Route& route, Request& request) {
  const MemoryKind& kind = route.pool->traits.kind;
  Memory& memory = registry_.memory_of(*route.pool);
  // A size that no card could serve is left to the driver, whose other errors come first.
  const size_t quota = kind.limited && memory.could_ever_serve(request.bytes) ? request.bytes : 0;
  // Managed memory takes no room until it is used, but emptying a cache cannot help a size that is
  // beyond the whole machine.
  const bool takes_room =
      !route.pool->is_managed() || request.bytes > memory.total + registry_.pinned.total;
  const auto attempt = [&] {
    CUresult result = take_block(route, request);
    if (result == kRefused) {
      Context& context = *route.context;
      context.own_streams().start_callback_thread();
      Pool& forwarded =
          request.stream != nullptr ? context.device.forwarded_async : context.forwarded;
      result = take_block({&forwarded, &context, true, Left::kShortOfAddresses}, request);
    }
    request.is_retry = !request.spares_headroom;
    return result;
  };
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  if (memory.take_quota(quota)) {
    request.spares_headroom = can_spill(route);
    const size_t headroom =
        request.spares_headroom ? spill_.of(route.context->device).headroom() : 0;
    result = rescue_.retry(attempt, &memory, takes_room ? request.bytes + headroom : 0,
                           !request.spares_headroom);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && request.spares_headroom)
      result = spill(route, request);
    if (result != CUDA_SUCCESS) memory.return_quota(quota);
  }
  if (result != CUDA_SUCCESS) {
    request.set_address(0);
    memory.statistics.failures.add();
    return result;
  }
  if (kind.host_can_read) ordering_.skipped_waits.complete();
  memory.statistics.count(request.call);
  // The driver's pool grows unannounced, and managed memory lowers the bound.
  if ((memory.limit && kind.limited) || route.pool->is_managed()) reclaimer_.make_room(memory, 0);
  if (kind.filled && settings_.fill != Fill::kOff) fill(request, route);
  memory.tell(observer_, memory.event(Record::kAllocate, request.call, request.stream,
                                      request.address(), request.bytes));
  return CUDA_SUCCESS;
}

// A call that can spill never waits for the program's work, which may be waiting for this call.
bool Allocator::can_spill(const Route& route) const {
  const Pool& pool = *route.pool;
  return spill_.is_on() && pool.traits.kind.limited && pool.traits.caches &&
         (route.may_reuse || ordering_.captures.permit_caller());
}

CUresult Allocator::spill(const Route& route, Request& request) {
  Context& context = *route.context;
  const bool is_async = request.stream != nullptr;
  request.spares_headroom = false;
  const bool pool_may_retry = !is_async && Failures::failures_in_a_row() == 0;
  const CUresult result =
      spill_.serve(context.device, request.bytes, pool_may_retry, [&](Overflow& overflow) {
        Request spilling = request;
        spilling.overflow = &overflow;
        return take_block({is_async ? route.pool : &context.spill_pool, &context}, spilling);
      });
  request.is_retry = true;
  if (spill_.should_use_headroom(context.device, request.bytes, result, pool_may_retry))
    return rescue_.retry([&] { return take_block(route, request); }, &context.device,
                         request.bytes);
  return result == kRefused ? CUDA_ERROR_OUT_OF_MEMORY : result;
}

CUresult Allocator::take_block(const Route& route, const Request& request) {
  Pool& pool = *route.pool;
  Block* block = route.may_reuse ? pool.reuse(request) : nullptr;
  if (block == nullptr) GPUMEM_TRY(take_on_miss(route, request, block));
  pool.account.usage.charge(request.bytes, pool.gauge());
  request.set_address(block->address);
  block->hand_out(pool, request.bytes);
  return CUDA_SUCCESS;
}

CUresult Allocator::take_on_miss(const Route& route, Request request, Block*& block) {
  const NoCancellation no_cancellation;
  const TimedPart timed;
  Pool& pool = *route.pool;
  Memory& memory = registry_.memory_of(pool);
  if (memory.pending.bytes() > 0) {
    memory.pending.drain();
    if (route.may_reuse && (block = pool.reuse(request)) != nullptr) return CUDA_SUCCESS;
  }
  // The driver's pool says only afterwards whether it has grown.
  if (pool.traits.backing != Pool::Backing::kDriverPool && request.bytes <= memory.total) {
    size_t growth = round_up(request.bytes, kDriverPage);
    request.most_extra = memory.room_beyond(growth);
    if (request.most_extra == 0) {
      if (route.may_reuse && memory.in_the_way_of(growth) > 0 &&
          (block = pool.gather(request, memory.room_beyond(0), growth)) != nullptr)
        return CUDA_SUCCESS;
      reclaimer_.make_room(memory, growth, &pool.store() != &pool ? &pool.store() : nullptr);
      request.most_extra = memory.room_beyond(growth);
    }
  }
  if (request.overflow != nullptr) request.most_extra = 0;
  if (request.spares_headroom) {
    size_t growth = round_up(request.bytes, kDriverPage);
    const size_t room = spill_.of(route.context->device).room_on_card(growth);
    if (growth > room && route.may_reuse && (block = pool.gather(request, room, growth)) != nullptr)
      return CUDA_SUCCESS;
    if (growth > room) return CUDA_ERROR_OUT_OF_MEMORY;
    request.most_extra = std::min(request.most_extra, room - growth);
  }
  reclaimer_.clear_way(pool, request);
  if (pool.traits.caches && pool.traits.backing == Pool::Backing::kAllocation &&
      !pool.traits.kind.host_can_read) {
    const size_t room = rescue_.prepare_for(route.context->device, request.bytes);
    request.most_extra = std::min(request.most_extra, room);
  }
  GPUMEM_TRY(pool.create(request, block));
  if (!pool.traits.caches && pool.traits.backing == Pool::Backing::kAllocation)
    memory.statistics.count(route.why);
  // A graph may free a block unseen, and a reset on another thread may not have been noted yet.
  if (Block* stale = pool.enter(block)) {
    uncount(*stale);
    stale->make_idle();
    pool_of(*stale).drop(stale);
  }
  return CUDA_SUCCESS;
}

// A failure shows in the program's next call.
void Allocator::fill(const Request& request, const Route& route) const {
  // All ones is a NaN in every floating-point format, and a huge or negative integer.
  const unsigned char byte = settings_.fill == Fill::kZero ? 0 : 0xFF;
  if (route.pool->traits.kind.on_host)
    return void(std::memset(to_pointer(request.address()), byte, request.bytes));
  const NoCancellation no_cancellation;
  const RelaxedCapture relaxed;
  CUstream stream = request.stream;
  if (stream == nullptr && route.context->own_streams().work_stream(stream) != CUDA_SUCCESS) return;
  driver.cuMemsetD8Async(request.address(), byte, request.bytes, stream);
  if (request.stream == nullptr) driver.cuStreamSynchronize(stream);
}

}  // namespace gpumem
