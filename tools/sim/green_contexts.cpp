// Green contexts. Each is a part of its device's primary context, and holds a reference to that.
#include "tools/sim/machine.h"

struct CUdevResourceDesc_st {};  // NOLINT(readability-identifier-naming)

namespace gpusim {
namespace {

constexpr unsigned kMultiprocessors = 132;

CUdevResourceDesc_st any_resources;  // Work has no speed here, so one is as good as another.

CUcontext as_context(CUgreenCtx green) { return reinterpret_cast<CUcontext>(green); }

CUresult check_green(CUgreenCtx green) {
  SIM_REQUIRE(green != nullptr);
  return as_context(green)->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

}  // namespace
}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType type) {
  SIM_ENTER_INFALLIBLE();
  if (!machine().has_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  SIM_REQUIRE(resource != nullptr && type == CU_DEV_RESOURCE_TYPE_SM);
  *resource = {};
  resource->type = type;
  resource->sm.smCount = kMultiprocessors;
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource* resources,
                                   unsigned count) {
  SIM_ENTER_INFALLIBLE();
  SIM_REQUIRE(description != nullptr && resources != nullptr && count > 0);
  *description = &any_resources;
  return CUDA_SUCCESS;
}

// Unconfirmed: it takes no device memory, and has special streams of its own.
CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc description, CUdevice device,
                          unsigned flags) {
  SIM_ENTER();
  SIM_REQUIRE(green != nullptr && description != nullptr && flags == CU_GREEN_CTX_DEFAULT_STREAM);
  SIM_TRY(retain_primary(device));
  CUcontext context = &machine().green_contexts.emplace_back();
  context->device = device;
  context->alive = true;
  context->primary = &machine().devices[device].primary;
  context->sticky = context->primary->sticky;
  context->legacy = new_stream(context, true);
  *green = reinterpret_cast<CUgreenCtx>(context);
  return CUDA_SUCCESS;
}

// Unconfirmed: it waits for its work, and its streams and events end with it.
CUresult cuGreenCtxDestroy(CUgreenCtx green) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(check_green(green));
  close_context(as_context(green));
  return release_primary(as_context(green)->device);
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(check_green(green));
  *context = as_context(green);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned flags,
                                int /*priority*/) {
  SIM_ENTER();
  SIM_TRY(check_green(green));
  SIM_TRY(as_context(green)->sticky);
  SIM_REQUIRE(stream != nullptr && flags == CU_STREAM_NON_BLOCKING);
  *stream = new_stream(as_context(green), false);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxRecordEvent(CUgreenCtx green, CUevent event) {
  SIM_ENTER();
  SIM_TRY(check_green(green));
  return record_context_event(as_context(green), event);
}

CUresult cuGreenCtxWaitEvent(CUgreenCtx green, CUevent event) {
  SIM_ENTER();
  SIM_TRY(check_green(green));
  return order_context_after(as_context(green), event);
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(resolve(stream));
  const bool is_green = stream->context->primary != nullptr;
  if (context != nullptr) *context = stream->context->root();
  if (green != nullptr) *green = is_green ? reinterpret_cast<CUgreenCtx>(stream->context) : nullptr;
  return CUDA_SUCCESS;
}
