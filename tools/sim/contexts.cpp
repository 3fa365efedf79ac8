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
  context->legacy = new_stream(context, true);
  return CUDA_SUCCESS;
}

void close(CUcontext context) {
  Machine& m = machine();
  if (!context->alive) return;
  wait_for(context->all);
  std::erase_if(m.captures,
                [&](const auto& capture) { return capture->origin->context == context; });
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
  for (Device& device : m.devices) device.primary.reaches.erase(context);
  const int device = context->device;
  return_memory(device, kContextBytes);
  *context = {};
  context->device = device;
  trim_pools_after_wait();
}

CUresult release_primary(CUdevice device) {
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  CUcontext primary = &machine().devices[device].primary;
  if (primary->retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--primary->retains == 0) close(primary);
  return CUDA_SUCCESS;
}

CUresult reset_primary(CUdevice device) {
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  CUcontext primary = &machine().devices[device].primary;
  const auto retains = primary->retains;  // A reset does not release the context.
  close(primary);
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
  wait_for(context->all);
  trim_pools_after_wait();
  return context->sticky;
}

}  // namespace

CUcontext current_context() { return depth == 0 ? nullptr : stack.at(depth - 1); }

CUresult check(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return context->alive ? context->sticky : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  SIM_ENTER();
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  CUcontext primary = &machine().devices[device].primary;
  if (!primary->alive) SIM_TRY(open(primary));
  ++primary->retains;
  *context = primary;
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
  *flags = 0;
  *active = machine().devices.at(device).primary.alive ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams* /*parameters*/, unsigned /*flags*/,
                        CUdevice device) {
  SIM_ENTER();
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  CUcontext created = nullptr;  // A destroyed context's handle is reused at once.
  for (CUctx_st& old : machine().created_contexts) created = old.alive ? created : &old;
  if (created == nullptr) created = &machine().created_contexts.emplace_back();
  created->device = device;
  SIM_TRY(open(created));
  *context = stack.at(depth++) = created;
  return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context) {
  SIM_ENTER_INFALLIBLE();
  if (context == nullptr || !context->alive) return CUDA_ERROR_INVALID_CONTEXT;
  close(context);
  if (current_context() == context) --depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context();  // As cheap as the real one, for counting instructions.
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (depth > 0) --depth;
  if (context != nullptr) stack.at(depth++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  SIM_REQUIRE(context != nullptr);
  stack.at(depth++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *context = stack.at(--depth);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  SIM_ENTER_INFALLIBLE();
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *device = current_context()->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned* flags) {
  *flags = 0;
  return CUDA_SUCCESS;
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
  SIM_TRY(begin_context_call(context));
  if (event->context != context) violation("an event is recorded in another context than its own");
  event->clock = context->all;
  event->capture = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event) {
  SIM_ENTER();
  SIM_TRY(begin_context_call(context));
  merge(context->barrier, event->clock);
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext owner, unsigned /*flags*/) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  const bool is_new = current_context()->reaches.insert(owner).second;
  return is_new ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

CUresult cuCtxDisablePeerAccess(CUcontext owner) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  const bool was_enabled = current_context()->reaches.erase(owner) > 0;
  return was_enabled ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
}
