#include "core/calls/contexts.h"

#include "core/driver/scopes.h"

namespace gpumem {
namespace {

bool succeeded(CUresult result) { return result == CUDA_SUCCESS; }

bool primary_is_inactive(CUdevice ordinal) {
  unsigned flags = 0;
  int active = 1;
  return driver.cuDevicePrimaryCtxGetState(ordinal, &flags, &active) == CUDA_SUCCESS && active == 0;
}

}  // namespace

CUresult ContextCalls::release_primary(Forward forward, CUdevice ordinal) {
  if (registry.device(ordinal) == nullptr) return forward();
  const Lock lock(mutex_);
  return release(forward, ordinal);
}

CUresult ContextCalls::reset_primary(Forward forward, CUdevice ordinal) {
  const Lock lock(mutex_);
  return maybe_end(primary_context(ordinal), Ending::kOnPurpose, forward, [&](CUresult result) {
    return succeeded(result) || primary_is_inactive(ordinal);
  });
}

CUresult ContextCalls::reset_and_release_primary(Forward forward, CUdevice ordinal) {
  if (registry.device(ordinal) == nullptr) return forward();
  const auto reset = [&] {
    mutex_.check_held();
    retains_[ordinal] = std::max(retains_[ordinal] - 1, 0);
    return forward();
  };
  return reset_primary(reset, ordinal);
}

CUresult ContextCalls::destroy(Forward forward, CUcontext handle) {
  const Lock lock(mutex_);
  return maybe_end(registry.known_context(handle), Ending::kOnPurpose, forward, &succeeded);
}

// It must be current, and stops being so if this was its last user.
CUresult ContextCalls::detach(Forward forward, CUcontext handle) {
  const Lock lock(mutex_);
  return maybe_end(
      registry.known_context(handle), Ending::kOnPurpose, forward,
      [&](CUresult result) { return succeeded(result) && current_context_handle() != handle; });
}

CUresult ContextCalls::create_green(Forward forward, CUgreenCtx* green,
                                    CUdevResourceDesc /*resources*/, CUdevice ordinal) {
  ordering.skipped_waits.complete();
  CUcontext handle = nullptr;
  const auto create_and_find = [&] {
    GPUMEM_TRY(forward());
    driver.cuCtxFromGreenCtx(&handle, *green);
    return CUDA_SUCCESS;
  };
  return make(create_and_find, &handle, ordinal, Registry::Origin::kGreen);
}

// A green context holds the primary one, so that may end with it.
CUresult ContextCalls::destroy_green(Forward forward, CUgreenCtx green) {
  CUcontext handle = nullptr;
  driver.cuCtxFromGreenCtx(&handle, green);
  Context* context = registry.known_context(handle);
  if (context == nullptr) return forward();
  context->wait_as_far_as_possible();  // Its work may outlive it.
  const Lock lock(mutex_);
  const auto destroy_with_stream = [&] {
    context->own_streams().destroy_work_stream();
    return forward();
  };
  const auto end = [&] {
    mutex_.check_held();
    return maybe_end(context, Ending::kOnPurpose, destroy_with_stream, &succeeded);
  };
  return release(end, context->device.properties.ordinal);
}

CUresult ContextCalls::set_flags(Forward forward) {
  GPUMEM_TRY(forward());
  for (Context* context : registry.contexts()) context->read_flags();
  return CUDA_SUCCESS;
}

CUresult ContextCalls::enable_peer_access(Forward forward, CUcontext owner) {
  ordering.skipped_waits.complete();
  GPUMEM_TRY(rescue.retry(forward));
  Context* peer = registry.current_context();
  Context* context = registry.context(owner);
  if (peer == nullptr || context == nullptr) return CUDA_SUCCESS;
  context->set_peer(*peer, true);
  if (&peer->device == &context->device) return CUDA_SUCCESS;
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = peer->device.properties.ordinal;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  if (settings.spill > 0)
    GPUMEM_TRY(rescue.retry([&] { return context->spill_pool.open_to(access); }));
  return rescue.retry([&] { return context->malloc_pool->open_to(access); });
}

CUresult ContextCalls::disable_peer_access(Forward forward, CUcontext owner) {
  GPUMEM_TRY(forward());
  Context* peer = registry.current_context();
  Context* context = registry.known_context(owner);
  if (peer != nullptr && context != nullptr) context->set_peer(*peer, false);
  return CUDA_SUCCESS;
}

CUresult ContextCalls::make(Forward forward, CUcontext* handle, CUdevice ordinal,
                            Registry::Origin origin) {
  const auto attempt = [&] {
    const Lock lock(mutex_);
    GPUMEM_TRY(forward());
    if (registry.context(*handle, origin) == nullptr) return CUDA_SUCCESS;
    if (origin != Registry::Origin::kCreated) ++retains_[ordinal];
    const ContextScope scope(*handle);
    free_orphans();
    return CUDA_SUCCESS;
  };
  return rescue.retry(attempt, registry.device(ordinal));
}

CUresult ContextCalls::release(Forward forward, CUdevice ordinal) {
  const auto maybe_last = [&](Forward call) REQUIRES(mutex_) {
    return maybe_end(primary_context(ordinal), Ending::kLastRelease, call,
                     [&](CUresult /*result*/) { return primary_is_inactive(ordinal); });
  };
  retains_[ordinal] = std::max(retains_[ordinal] - 1, 0);
  if (retains_[ordinal] == 0) return maybe_last(forward);
  // Libraries retain and release while other threads work, and must not wait for those.
  const CUresult result = forward();
  if (primary_is_inactive(ordinal)) maybe_last([] { return CUDA_SUCCESS; });
  return result;
}

// Runs a call that may end the context, with gpumem's own use of it suspended.
CUresult ContextCalls::maybe_end(Context* context, Ending ending, Forward forward,
                                 FunctionRef<bool(CUresult)> has_ended) {
  if (context == nullptr) return forward();
  // No skipped wait can be completed while the context is suspended, so there may be none.
  ordering.skipped_waits.forbid();
  ordering.skipped_waits.complete();
  context->suspend();
  const CUresult result = forward();
  if (has_ended(result)) {
    allocator.lose_blocks_of(*context, ending == Ending::kOnPurpose);
    registry.context_gone(*context);
    free_orphans();
    rescue.release_at_once(context->device);
  } else {
    context->resume();
  }
  ordering.skipped_waits.allow();
  return result;
}

void ContextCalls::free_orphans() {
  for (Device& device : registry.devices()) {
    if (device.driver_pool && device.driver_pool->free_orphans()) rescue.release_at_once(device);
  }
}

Context* ContextCalls::primary_context(CUdevice ordinal) {
  for (Context* each : registry.contexts()) {
    if (each->is_primary && each->device.properties.ordinal == ordinal) return each;
  }
  return nullptr;
}

}  // namespace gpumem
