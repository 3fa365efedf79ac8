// Which pool serves an allocating call.
#include "core/allocator/allocator.h"

namespace gpumem {
namespace {

// The driver gives other sizes its own answer.
bool is_poolable(size_t bytes, const Account& account) { return bytes <= account.total; }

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
  if (request.call == Call::kMallocManaged) return {&context->managed, context};

  Pool* forwarded = &context->forwarded;
  Pool* pool = context->malloc_pool.get();
  if (request.call == Call::kMallocHost) {
    forwarded = &context->forwarded_pinned;
    const bool cached =
        settings_.use_pinned_pool && request.pinned_flags < Context::kPinnedFlagSets;
    pool = cached ? &context->pinned_caches[request.pinned_flags] : forwarded;
  }
  if (!is_poolable(request.bytes, pool->account) || context->is_green ||
      ordering_.pooling_stopped) {
    return {forwarded, context};
  }
  if (!pool->traits.caches || !driver_may_refuse(ordering_, *context)) return {pool, context};
  // A new allocation gets the driver's own answer, and can be cached later all the same.
  return {pool->traits.backing == Pool::Backing::kAllocation ? pool : forwarded, context, false};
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
  return {&device->forwarded_async, context};
}

// A stream can join a capture by waiting on an event, so while any is open the driver is asked.
Allocator::StreamState Allocator::state_of(CUstream stream) const {
  if (!ordering_.captures.any_open() && !ordering_.faulted) return {};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver.cuStreamIsCapturing(stream, &status);
  return {result, status != CU_STREAM_CAPTURE_STATUS_NONE};
}

}  // namespace gpumem
