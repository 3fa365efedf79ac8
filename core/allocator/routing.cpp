// Which pool serves an allocating call.
#include "core/allocator/allocator.h"

namespace gpumem {
namespace {

// The driver gives other sizes its own answer.
bool is_poolable(size_t bytes, const Account& account) { return account.could_ever_serve(bytes); }

// A capture may forbid the call or a kernel has faulted, so only the driver knows whether it works.
bool driver_may_refuse(Ordering& ordering, Context& context) {
  // The cheapest call that fails once a kernel has faulted.
  CUstreamCaptureStatus status{};
  return context.capture_gate().closed() || ordering.captures.may_forbid_caller() ||
         driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &status) != CUDA_SUCCESS;
}

}  // namespace

Allocator::Route Allocator::route(const Request& request) {
  if (request.result == nullptr || request.bytes == 0) return {};
  if (request.stream != nullptr) return route_async(request);
  Context* context = registry_.current_context();
  if (context == nullptr) return {};
  const auto [pool, forwarded] = pools_for(request, *context);
  if (pool != nullptr && !pool->traits.caches) return {pool, context};
  if (ordering_.pooling_stopped) return {forwarded, context, true, Left::kPoolingStopped};
  if (pool == nullptr || !is_poolable(request.bytes, pool->account) || context->is_green)
    return {forwarded, context, true, Left::kUnusual};
  if (!driver_may_refuse(ordering_, *context)) {
    const bool is_movable = spill_.is_on() && request.call == Call::kMalloc &&
                            spill_.wants_movable(context->device, request.bytes);
    return {is_movable ? &context->spill_pool : pool, context};
  }

  // A new allocation gets the driver's own answer, and can be cached later all the same.
  return {pool->traits.backing == Pool::Backing::kAllocation ? pool : forwarded, context, false,
          Left::kInCapture};
}

// The pool that the settings choose, or null if none takes these flags; and the one that forwards.
std::pair<Pool*, Pool*> Allocator::pools_for(const Request& request, Context& context) const {
  const auto choose = [](bool is_on, Pool* cache, Pool& forwarded) {
    return std::pair(is_on ? cache : &forwarded, &forwarded);
  };
  switch (request.call) {
    case Call::kMallocHost:
      return choose(settings_.use_pinned_pool,
                    request.flags < Context::kPinnedFlagSets ? &context.pinned_caches[request.flags]
                                                             : nullptr,
                    context.forwarded_pinned);
    case Call::kMallocManaged:
      return choose(
          settings_.use_pool,
          request.flags == context.managed_cache.traits.flags ? &context.managed_cache : nullptr,
          context.forwarded_managed);
    case Call::kMallocArray:
      return choose(settings_.use_pool, &context.array_cache, context.forwarded_arrays);
    default: return {context.malloc_pool.get(), &context.forwarded};
  }
}

Allocator::Route Allocator::route_async(const Request& request) {
  Context* context = registry_.context_of(request.stream);
  const StreamState state = state_of(request.stream);
  if (context == nullptr || state.error != CUDA_SUCCESS) return {};
  if (state.capturing) return {nullptr, context};  // The memory is the graph's.

  const bool named = request.call == Call::kMallocFromPool;
  Device* device = named ? registry_.holding(request.named_pool) : &context->device;
  Arena* arena = device == nullptr ? nullptr
                 : named           ? device->arena_for(request.named_pool)
                                   : device->current_arena();
  if (arena != nullptr && device == &context->device && settings_.use_pool &&
      device->properties.has_vmm && device->properties.has_pools &&
      !arena->program_pool.reuse_restricted && !ordering_.pooling_stopped &&
      is_poolable(request.bytes, *device)) {
    Stream* stream = registry_.find_or_open(request.stream);
    return {stream != nullptr ? &arena->heap_of(*stream) : nullptr, context};
  }
  if (!settings_.forwards_all()) context->own_streams().start_callback_thread();
  if (device == nullptr) return {};  // A pool of host or managed memory.
  if (arena == &device->arena && device->driver_pool) return {&*device->driver_pool, context};
  return {&device->forwarded_async, context, true,
          !settings_.use_pool         ? Left::kBySetting
          : ordering_.pooling_stopped ? Left::kPoolingStopped
                                      : Left::kSpecialPool};
}

// A stream can join a capture by waiting on an event, so while any is open the driver is asked.
Allocator::StreamState Allocator::state_of(CUstream stream) const {
  if (!ordering_.captures.any_open() && !ordering_.faulted) return {};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver.cuStreamIsCapturing(stream, &status);
  return {result, status != CU_STREAM_CAPTURE_STATUS_NONE};
}

}  // namespace gpumem
