// The one table through which core reaches CUDA.
#pragma once

#include <cuda.h>

#include "core/base/function_ref.h"

static_assert(CUDA_VERSION >= 13000, "gpumem builds with CUDA 13 headers; it runs on older ones");

// cuda.h renames these to versions that drivers before 13 lack; the originals are wanted here.
#undef cuCtxGetDevice
#undef cuDeviceGetUuid
extern "C" CUresult CUDAAPI cuDeviceGetUuid(CUuuid* uuid, CUdevice device);

// Names go through cuda.h's macros, so cuMemAlloc stands for the symbol cuMemAlloc_v2.
#define GPUMEM_DRIVER_FUNCTIONS(X) \
  X(cuArrayDestroy)                \
  X(cuCtxFromGreenCtx)             \
  X(cuCtxGetApiVersion)            \
  X(cuCtxGetCurrent)               \
  X(cuCtxGetDevice)                \
  X(cuCtxGetFlags)                 \
  X(cuCtxPopCurrent)               \
  X(cuCtxPushCurrent)              \
  X(cuCtxRecordEvent)              \
  X(cuCtxSynchronize)              \
  X(cuCtxWaitEvent)                \
  X(cuDeviceGetAttribute)          \
  X(cuDeviceGetCount)              \
  X(cuDeviceGetDefaultMemPool)     \
  X(cuDeviceGetGraphMemAttribute)  \
  X(cuDeviceGetMemPool)            \
  X(cuDeviceGetName)               \
  X(cuDeviceGetUuid)               \
  X(cuDevicePrimaryCtxGetState)    \
  X(cuDeviceTotalMem)              \
  X(cuEventCreate)                 \
  X(cuEventQuery)                  \
  X(cuEventRecord)                 \
  X(cuEventSynchronize)            \
  X(cuLaunchHostFunc)              \
  X(cuMemAddressFree)              \
  X(cuMemAddressReserve)           \
  X(cuMemAlloc)                    \
  X(cuMemAllocFromPoolAsync)       \
  X(cuMemAllocManaged)             \
  X(cuMemcpy3DAsync)               \
  X(cuMemcpyAsync)                 \
  X(cuMemcpyDtoDAsync)             \
  X(cuMemCreate)                   \
  X(cuMemFree)                     \
  X(cuMemFreeAsync)                \
  X(cuMemFreeHost)                 \
  X(cuMemGetAllocationGranularity) \
  X(cuMemGetInfo)                  \
  X(cuMemHostAlloc)                \
  X(cuMemHostRegister)             \
  X(cuMemHostUnregister)           \
  X(cuMemMap)                      \
  X(cuMemPoolGetAttribute)         \
  X(cuMemPoolSetAccess)            \
  X(cuMemPoolSetAttribute)         \
  X(cuMemPoolTrimTo)               \
  X(cuMemRelease)                  \
  X(cuMemRetainAllocationHandle)   \
  X(cuMemSetAccess)                \
  X(cuMemUnmap)                    \
  X(cuMemsetD8Async)               \
  X(cuPointerGetAttribute)         \
  X(cuStreamCreate)                \
  X(cuStreamDestroy)               \
  X(cuStreamGetCtx)                \
  X(cuStreamGetCtx_v2)             \
  X(cuStreamGetId)                 \
  X(cuStreamIsCapturing)           \
  X(cuStreamQuery)                 \
  X(cuStreamSynchronize)           \
  X(cuStreamWaitEvent)             \
  X(cuThreadExchangeStreamCaptureMode)

namespace gpumem {

inline constexpr int kMostDevices = 256;  // Block::device is one byte.

// A function that the installed driver lacks is null.
struct Driver {
#define GPUMEM_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  GPUMEM_DRIVER_FUNCTIONS(GPUMEM_MEMBER)
#undef GPUMEM_MEMBER

  void load(FunctionRef<void*(const char*)> find_symbol) {
#define GPUMEM_QUOTE(symbol) #symbol
#define GPUMEM_LOAD(name) name = reinterpret_cast<decltype(name)>(find_symbol(GPUMEM_QUOTE(name)));
    GPUMEM_DRIVER_FUNCTIONS(GPUMEM_LOAD)
#undef GPUMEM_LOAD
#undef GPUMEM_QUOTE
  }

  // CUDA 12.5 and later.
  bool has_context_events() const {
    return cuCtxRecordEvent != nullptr && cuCtxWaitEvent != nullptr;
  }
};

// Loaded once, before the runtime starts.
inline constinit Driver driver;

// The program's own call, passed to the driver as it came.
using Forward = FunctionRef<CUresult()>;

// Whether the error means that a kernel faulted, so that its context fails every later call.
constexpr bool is_sticky(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_UNKNOWN: return true;
    default: return false;
  }
}

// NOLINTNEXTLINE(performance-no-int-to-ptr)
inline void* to_pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
inline CUdeviceptr to_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

// An address that the driver knows nothing about, which is how a freed one must look.
inline CUdeviceptr unknown_address() { return to_address(&driver); }

}  // namespace gpumem

// Returns from the calling function if the driver call fails.
#define GPUMEM_TRY(call)                                                          \
  do {                                                                            \
    if (const CUresult failure = (call); failure != CUDA_SUCCESS) return failure; \
  } while (false)
