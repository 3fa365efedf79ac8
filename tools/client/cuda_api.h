// The driver API as cudart reaches it: dlopen, one dlsym, and cuGetProcAddress for the rest.
// Real cudart needs private tables that the simulated driver lacks, so its clients use this.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include <algorithm>

#define GPUMEM_CLIENT_FUNCTIONS(X)    \
  X(Array3DCreate, 3020)              \
  X(Array3DGetDescriptor, 3020)       \
  X(ArrayCreate, 3020)                \
  X(ArrayDestroy, 2000)               \
  X(CtxCreate, 12050)                 \
  X(CtxDestroy, 4000)                 \
  X(CtxDisablePeerAccess, 4000)       \
  X(CtxEnablePeerAccess, 4000)        \
  X(CtxFromGreenCtx, 12040)           \
  X(CtxGetCurrent, 4000)              \
  X(CtxGetFlags, 7000)                \
  X(CtxPopCurrent, 4000)              \
  X(CtxPushCurrent, 4000)             \
  X(CtxRecordEvent, 12050)            \
  X(CtxSetCurrent, 4000)              \
  X(CtxSetFlags, 12010)               \
  X(CtxSynchronize, 2000)             \
  X(CtxWaitEvent, 12050)              \
  X(DevResourceGenerateDesc, 12040)   \
  X(DeviceCanAccessPeer, 4000)        \
  X(DeviceGetAttribute, 2000)         \
  X(DeviceGetCount, 2000)             \
  X(DeviceGetDefaultMemPool, 11020)   \
  X(DeviceGetDevResource, 12040)      \
  X(DeviceGetName, 2000)              \
  X(DeviceGetPCIBusId, 4010)          \
  X(DevicePrimaryCtxGetState, 7000)   \
  X(DevicePrimaryCtxRelease, 11000)   \
  X(DevicePrimaryCtxReset, 11000)     \
  X(DevicePrimaryCtxRetain, 7000)     \
  X(DevicePrimaryCtxSetFlags, 11000)  \
  X(DeviceSetMemPool, 11020)          \
  X(DeviceTotalMem, 3020)             \
  X(DriverGetVersion, 2020)           \
  X(EventCreate, 2000)                \
  X(EventDestroy, 4000)               \
  X(EventElapsedTime, 12080)          \
  X(EventQuery, 2000)                 \
  X(EventRecord, 2000)                \
  X(EventRecordWithFlags, 11010)      \
  X(EventSynchronize, 2000)           \
  X(GraphDestroy, 10000)              \
  X(GreenCtxCreate, 12040)            \
  X(GreenCtxDestroy, 12040)           \
  X(GreenCtxRecordEvent, 12040)       \
  X(GreenCtxStreamCreate, 12050)      \
  X(GreenCtxWaitEvent, 12040)         \
  X(Init, 2000)                       \
  X(IpcGetMemHandle, 4010)            \
  X(LaunchHostFunc, 10000)            \
  X(LaunchKernel, 4000)               \
  X(MemAddressFree, 10020)            \
  X(MemAddressReserve, 10020)         \
  X(MemAdvise, 12020)                 \
  X(MemAlloc, 3020)                   \
  X(MemAllocAsync, 11020)             \
  X(MemAllocFromPoolAsync, 11020)     \
  X(MemAllocHost, 3020)               \
  X(MemAllocManaged, 6000)            \
  X(MemAllocPitch, 3020)              \
  X(MemCreate, 10020)                 \
  X(MemFree, 3020)                    \
  X(MemFreeAsync, 11020)              \
  X(MemFreeHost, 2000)                \
  X(MemGetAddressRange, 3020)         \
  X(MemGetInfo, 3020)                 \
  X(MemHostAlloc, 2020)               \
  X(MemHostGetFlags, 2030)            \
  X(MemHostRegister, 6050)            \
  X(MemHostUnregister, 4000)          \
  X(MemMap, 10020)                    \
  X(MemPoolCreate, 11020)             \
  X(MemPoolDestroy, 11020)            \
  X(MemPoolGetAttribute, 11020)       \
  X(MemPoolSetAccess, 11020)          \
  X(MemPoolSetAttribute, 11020)       \
  X(MemPoolTrimTo, 11020)             \
  X(MemPrefetchAsync, 12020)          \
  X(MemRangeGetAttribute, 8000)       \
  X(MemRelease, 10020)                \
  X(MemRetainAllocationHandle, 11000) \
  X(MemSetAccess, 10020)              \
  X(MemUnmap, 10020)                  \
  X(Memcpy, 4000)                     \
  X(Memcpy3DBatchAsync, 13000)        \
  X(Memcpy3DPeerAsync, 4000)          \
  X(MemcpyAsync, 4000)                \
  X(MemcpyBatchAsync, 13000)          \
  X(MemcpyDtoD, 3020)                 \
  X(MemcpyDtoDAsync, 3020)            \
  X(MemcpyDtoH, 3020)                 \
  X(MemcpyDtoHAsync, 3020)            \
  X(MemcpyHtoD, 3020)                 \
  X(MemcpyHtoDAsync, 3020)            \
  X(MemcpyPeer, 4000)                 \
  X(MemcpyPeerAsync, 4000)            \
  X(MemsetD8, 3020)                   \
  X(MemsetD8Async, 3020)              \
  X(ModuleGetFunction, 2000)          \
  X(ModuleGetGlobal, 3020)            \
  X(ModuleLoad, 2000)                 \
  X(PointerGetAttribute, 4000)        \
  X(PointerGetAttributes, 7000)       \
  X(PointerSetAttribute, 6000)        \
  X(StreamAttachMemAsync, 6000)       \
  X(StreamBeginCapture, 10010)        \
  X(StreamCreate, 2000)               \
  X(StreamDestroy, 4000)              \
  X(StreamEndCapture, 10000)          \
  X(StreamGetCtx, 9020)               \
  X(StreamGetId, 12000)               \
  X(StreamIsCapturing, 10000)         \
  X(StreamQuery, 2000)                \
  X(StreamSynchronize, 2000)          \
  X(StreamWaitEvent, 3020)            \
  X(ThreadExchangeStreamCaptureMode, 10010)

namespace gpumem {

// `cuda.MemAlloc` is cuMemAlloc. A function that the driver lacks is null.
struct CudaApi {
#define GPUMEM_CLIENT_MEMBER(name, version) PFN_cu##name##_v##version name = nullptr;
  GPUMEM_CLIENT_FUNCTIONS(GPUMEM_CLIENT_MEMBER)  // NOLINT(readability-identifier-naming)
#undef GPUMEM_CLIENT_MEMBER

  void* library = nullptr;

  // False if there is no such driver; dlerror() then says why.
  bool load(const char* path = "libcuda.so.1", bool per_thread = false) {
    library = dlopen(path, RTLD_NOW);
    if (library == nullptr) return false;
    get_address_ =
        reinterpret_cast<PFN_cuGetProcAddress_v11030>(dlsym(library, "cuGetProcAddress"));
    if (get_address_ == nullptr) return false;
#define GPUMEM_CLIENT_LOAD(name, version) \
  name = reinterpret_cast<decltype(name)>(find("cu" #name, version, per_thread));
    GPUMEM_CLIENT_FUNCTIONS(GPUMEM_CLIENT_LOAD)
#undef GPUMEM_CLIENT_LOAD
    return true;
  }

  bool finds_a_device() {
    int devices = 0;
    return load() && Init(0) == CUDA_SUCCESS && DeviceGetCount(&devices) == CUDA_SUCCESS &&
           devices > 0;
  }

  void* find(const char* name, int version, bool per_thread = false) const {
    void* function = nullptr;
    get_address_(
        name, &function, per_thread ? std::max(version, 7000) : version,
        per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : CU_GET_PROC_ADDRESS_DEFAULT);
    return function;
  }

 private:
  PFN_cuGetProcAddress_v11030 get_address_ = nullptr;
};

}  // namespace gpumem
