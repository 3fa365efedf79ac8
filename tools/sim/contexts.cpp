// Contexts: their life, which one is current, and calls on all of one's work.
#include <array>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

// Plain data, because programs call CUDA from their threads' destructors.
thread_local std::array<CUcontext, 16> stack{};
thread_local size_t depth = 0;

CUresult open(CUcontext context) {
  if (!take_memory(context->device, kContextBytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  context->alive = true;
  context->bytes = kContextBytes;
  context->legacy = new_stream(context, true);
  return CUDA_SUCCESS;
}

CUresult set_flags(CUcontext context, unsigned flags) {
  const unsigned schedule = flags & CU_CTX_SCHED_MASK;
  SIM_REQUIRE((flags & ~CU_CTX_FLAGS_MASK) == 0 && (schedule & (schedule - 1)) == 0);
  context->flags = flags;
  return CUDA_SUCCESS;
}

CUresult reset_primary(CUdevice device) {
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  CUcontext primary = &machine().devices[device].primary;
  for (CUcontext context : machine().living_contexts()) {
    if (context->primary == primary) return CUDA_ERROR_NOT_PERMITTED;
  }
  const auto retains = primary->retains;  // A reset does not release the context.
  close_context(primary);
  primary->retains = retains;
  return CUDA_SUCCESS;
}

CUresult begin_context_call(CUcontext context) {
  if (!context->alive) violation("a context is used after it was destroyed");
  SIM_TRY(context->sticky);
  return end_captures_in(context);
}

CUresult synchronize(CUcontext context) {
  SIM_TRY(check(context));
  SIM_TRY(end_captures_in(context));
  SIM_TRY(wait_for(context->all, context));
  release_lingering([&](CUstream stream) {
    return stream->context == context || stream->context->primary == context;
  });
  trim_pools_after_wait();
  return CUDA_SUCCESS;
}

}  // namespace

CUcontext current_context() { return depth == 0 ? nullptr : stack.at(depth - 1); }

CUresult check(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return context->alive ? context->sticky : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult retain_primary(CUdevice device) {
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  CUcontext primary = &machine().devices[device].primary;
  if (!primary->alive) SIM_TRY(open(primary));
  ++primary->retains;
  return CUDA_SUCCESS;
}

CUresult release_primary(CUdevice device) {
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  CUcontext primary = &machine().devices[device].primary;
  if (primary->retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--primary->retains == 0) close_context(primary);
  return CUDA_SUCCESS;
}

// Unconfirmed: a context's flags and its fault end with it, so a new one starts afresh.
void close_context(CUcontext context) {
  Machine& m = machine();
  if (!context->alive) return;
  wait_for(context->all, context);
  release_lingering([&](CUstream stream) { return stream->context == context; });
  for (CUstream_st& stream : m.streams) {
    if (stream.context == context) destroy_stream(&stream);
  }
  for (CUevent_st& event : m.events) {
    if (event.context == context) event = {};
  }
  std::vector<CUdeviceptr> owned;
  for (const auto& [address, allocation] : m.allocations) {
    if (allocation.context == context) owned.push_back(address);
  }
  for (const CUdeviceptr address : owned) release_allocation(address);
  for (Page& page : m.pages) {  // Those that a lost block keeps.
    if (page.owner.context == context) page.owner.context = nullptr;
  }
  for (CUcontext other : m.living_contexts()) other->reaches.erase(context);
  const int device = context->device;
  return_memory(device, context->bytes);
  *context = {};
  context->device = device;
  trim_pools_after_wait();
}

CUresult record_context_event(CUcontext context, CUevent event) {
  SIM_TRY(begin_context_call(context));
  SIM_TRY(check_event(event));
  if (event->context->root() != context->root()) {
    violation("an event is recorded in another context than its own");
  }
  event->clock = context->all;
  event->capture = nullptr;
  return CUDA_SUCCESS;
}

CUresult order_context_after(CUcontext context, CUevent event) {
  SIM_TRY(begin_context_call(context));
  merge(context->barrier, event->clock);
  return CUDA_SUCCESS;
}

// A fault fails every context that the process has on the card.
// Unconfirmed: contexts on other cards go on working.
void fault_device(int device) {
  for (CUcontext context : machine().living_contexts()) {
    if (context->device == device) context->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  machine().work.abandon(device);
  machine().changed.notify_all();
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  SIM_ENTER();
  SIM_TRY(retain_primary(device));
  *context = &machine().devices[device].primary;
  return CUDA_SUCCESS;
}

// cudart asks for the first versions of these two.
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
extern "C" CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  SIM_ENTER_INFALLIBLE();
  return release_primary(device);
}
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) { return cuDevicePrimaryCtxRelease(device); }

extern "C" CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  SIM_ENTER_INFALLIBLE();
  return reset_primary(device);
}
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) { return cuDevicePrimaryCtxReset(device); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  SIM_ENTER_INFALLIBLE();
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  *flags = machine().devices[device].primary.flags;
  *active = machine().devices.at(device).primary.alive ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  SIM_ENTER_INFALLIBLE();
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  return set_flags(&machine().devices[device].primary, flags);
}

CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams* /*parameters*/, unsigned flags,
                        CUdevice device) {
  SIM_ENTER();
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  CUcontext created = nullptr;  // Unconfirmed: a destroyed context's handle is reused at once.
  for (CUctx_st& old : machine().created_contexts) created = old.alive ? created : &old;
  if (created == nullptr) created = &machine().created_contexts.emplace_back();
  created->device = device;
  SIM_TRY(set_flags(created, flags));
  SIM_TRY(open(created));
  *context = stack.at(depth++) = created;
  return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context) {
  SIM_ENTER_INFALLIBLE();
  if (context == nullptr || !context->alive) return CUDA_ERROR_INVALID_CONTEXT;
  close_context(context);
  if (current_context() == context) --depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  SIM_TRY(refuse_in_host_function());
  *context = current_context();  // As cheap as the real one, for counting instructions.
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  SIM_TRY(refuse_in_host_function());
  if (depth > 0) --depth;
  if (context != nullptr) stack.at(depth++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  SIM_TRY(refuse_in_host_function());
  SIM_REQUIRE(context != nullptr);
  stack.at(depth++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  SIM_TRY(refuse_in_host_function());
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  --depth;
  if (context != nullptr) *context = stack.at(depth);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  SIM_ENTER_INFALLIBLE();
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *device = current_context()->device;
  return CUDA_SUCCESS;
}

// Unconfirmed: a green context shares its primary context's flags.
CUresult cuCtxGetFlags(unsigned* flags) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(check(current_context()));
  *flags = current_context()->root()->flags | CU_CTX_MAP_HOST;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags) {
  SIM_ENTER_INFALLIBLE();
  const CUresult state = check(current_context());
  if (current_context() == nullptr || state != current_context()->sticky)
    return state;  // A fault does not stop it.
  return set_flags(current_context()->root(), flags);
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned* version) {
  SIM_ENTER_INFALLIBLE();
  *version = 3020;
  return context->alive ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSynchronize() {
  SIM_ENTER();
  return synchronize(current_context());
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
  SIM_ENTER();
  return synchronize(context == nullptr ? current_context() : context);
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  SIM_ENTER();
  return record_context_event(context, event);
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event) {
  SIM_ENTER();
  return order_context_after(context, event);
}
