// The signature of each hooked function, and macros that spell out its parameters.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstdint>
#include <tuple>

namespace gpumem {

// Those that cudaTypedefs.h hides as superseded, that would need another library's headers, or that
// are newer than CUDA 13.0.
using PFN_cuDevicePrimaryCtxRelease_v7000 = PFN_cuDevicePrimaryCtxRelease_v11000;
using PFN_cuDevicePrimaryCtxReset_v7000 = PFN_cuDevicePrimaryCtxReset_v11000;
using PFN_cuCtxDestroy_v2000 = PFN_cuCtxDestroy_v4000;
using PFN_cuStreamDestroy_v2000 = PFN_cuStreamDestroy_v4000;
using PFN_cuEventDestroy_v2000 = PFN_cuEventDestroy_v4000;
using PFN_cuIpcOpenMemHandle_v4010 = PFN_cuIpcOpenMemHandle_v11000;
using PFN_cuStreamBeginCapture_v10000 = CUresult (*)(CUstream);
using PFN_cuGLCtxCreate_v3020 = PFN_cuCtxCreate_v3020;
using PFN_cuGLMapBufferObject_v3020 = CUresult (*)(CUdeviceptr*, size_t*, unsigned);
using PFN_cuGLMapBufferObjectAsync_v3020 = CUresult (*)(CUdeviceptr*, size_t*, unsigned, CUstream);
using PFN_cuVDPAUCtxCreate_v3020 = CUresult (*)(CUcontext*, unsigned, CUdevice, unsigned, void*);
struct EglFrame {
  void* planes[3];
  unsigned properties[9];
};
using PFN_cuEGLStreamProducerPresentFrame_v7000 = CUresult (*)(void*, EglFrame, CUstream*);
using PFN_cuLaunchHostFunc_v13010 = CUresult (*)(CUstream, CUhostFn, void*, unsigned);
using PFN_cuStreamBeginCaptureToCig_v13010 = CUresult (*)(CUstream, void*);
using PFN_cuStreamEndCaptureToCig_v13010 = CUresult (*)(CUstream);
using PFN_cuStreamGetDevResource_v13010 = CUresult (*)(CUstream, void*, unsigned);
using PFN_cuMemcpy3DWithAttributesAsync_v13020 = CUresult (*)(CUDA_MEMCPY3D_BATCH_OP*,
                                                              unsigned long long, CUstream);
using PFN_cuMemcpyWithAttributesAsync_v13020 = CUresult (*)(CUdeviceptr, CUdeviceptr, size_t,
                                                            CUmemcpyAttributes*, CUstream);
using PFN_cuStreamBeginRecaptureToGraph_v13030 = CUresult (*)(CUstream, CUstreamCaptureMode,
                                                              CUgraph, void*, void*);
using PFN_cuFabricCpyBatchAsync_v13050 = CUresult (*)(size_t, void*, uint64_t, CUstream);

// The signature of an OPAQUE_HOOK. Any integer or pointer travels as one word on x86-64 and
// aarch64.
struct Words;

template <typename Function>
struct Signature;

template <typename... Parameters>
struct Signature<CUresult (*)(Parameters...)> {
  template <size_t kIndex>
  using Parameter = std::tuple_element_t<kIndex, std::tuple<Parameters...>>;
};

template <>
struct Signature<Words> {
  template <size_t kIndex>
  using Parameter = uint64_t;
};

// The stream that a call's arguments name, or null.
inline CUstream stream_among() { return nullptr; }
CUstream stream_among(auto first, auto... rest) {
  if constexpr (std::is_same_v<decltype(first), CUstream>) return first;
  if constexpr (std::is_same_v<decltype(first), const CUlaunchConfig*>) {
    if (first != nullptr) return first->hStream;
  }
  return stream_among(rest...);
}

// The capture mode that a call's arguments name. The first version of the call had none.
inline CUstreamCaptureMode capture_mode_among() { return CU_STREAM_CAPTURE_MODE_GLOBAL; }
CUstreamCaptureMode capture_mode_among(auto first, auto... rest) {
  if constexpr (std::is_same_v<decltype(first), CUstreamCaptureMode>) return first;
  return capture_mode_among(rest...);
}

}  // namespace gpumem

// GPUMEM_EACH_3(M, T) is M(T, 0), M(T, 1), M(T, 2). A wrong count does not compile.
#define GPUMEM_EACH_0(M, T)
#define GPUMEM_EACH_1(M, T) M(T, 0)
#define GPUMEM_EACH_2(M, T) GPUMEM_EACH_1(M, T), M(T, 1)
#define GPUMEM_EACH_3(M, T) GPUMEM_EACH_2(M, T), M(T, 2)
#define GPUMEM_EACH_4(M, T) GPUMEM_EACH_3(M, T), M(T, 3)
#define GPUMEM_EACH_5(M, T) GPUMEM_EACH_4(M, T), M(T, 4)
#define GPUMEM_EACH_6(M, T) GPUMEM_EACH_5(M, T), M(T, 5)
#define GPUMEM_EACH_7(M, T) GPUMEM_EACH_6(M, T), M(T, 6)
#define GPUMEM_EACH_8(M, T) GPUMEM_EACH_7(M, T), M(T, 7)
#define GPUMEM_EACH_9(M, T) GPUMEM_EACH_8(M, T), M(T, 8)
#define GPUMEM_EACH_10(M, T) GPUMEM_EACH_9(M, T), M(T, 9)
#define GPUMEM_EACH_11(M, T) GPUMEM_EACH_10(M, T), M(T, 10)
#define GPUMEM_EACH_12(M, T) GPUMEM_EACH_11(M, T), M(T, 11)
#define GPUMEM_EACH_13(M, T) GPUMEM_EACH_12(M, T), M(T, 12)
#define GPUMEM_EACH_14(M, T) GPUMEM_EACH_13(M, T), M(T, 13)
#define GPUMEM_EACH_15(M, T) GPUMEM_EACH_14(M, T), M(T, 14)
#define GPUMEM_EACH_16(M, T) GPUMEM_EACH_15(M, T), M(T, 15)

#define GPUMEM_PARAMETER(Function, index) ::gpumem::Signature<Function>::Parameter<index> a##index
#define GPUMEM_ARGUMENT(Function, index) a##index
