// The signature of each hooked function, and macros that spell out its parameters.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <tuple>

// Those that cudaTypedefs.h hides as superseded, or that would need another library's headers.
using PFN_cuMemHostRegister_v4000 = PFN_cuMemHostRegister_v6050;
using PFN_cuDevicePrimaryCtxRelease_v7000 = PFN_cuDevicePrimaryCtxRelease_v11000;
using PFN_cuDevicePrimaryCtxReset_v7000 = PFN_cuDevicePrimaryCtxReset_v11000;
using PFN_cuCtxDestroy_v2000 = PFN_cuCtxDestroy_v4000;
using PFN_cuStreamDestroy_v2000 = PFN_cuStreamDestroy_v4000;
using PFN_cuIpcOpenMemHandle_v4010 = PFN_cuIpcOpenMemHandle_v11000;
using PFN_cuStreamBeginCapture_v10000 = CUresult (*)(CUstream);
using PFN_cuGraphInstantiate_v10000 = CUresult (*)(CUgraphExec*, CUgraph, CUgraphNode*, char*,
                                                   size_t);
using PFN_cuGraphInstantiate_v11000 = PFN_cuGraphInstantiate_v10000;
using PFN_cuProfilerStart_v4000 = CUresult (*)();
using PFN_cuProfilerStop_v4000 = CUresult (*)();
using PFN_cuGLCtxCreate_v3020 = PFN_cuCtxCreate_v3020;
using PFN_cuGLRegisterBufferObject_v2000 = CUresult (*)(unsigned);
using PFN_cuGraphicsGLRegisterBuffer_v3000 = CUresult (*)(CUgraphicsResource*, unsigned, unsigned);
using PFN_cuGraphicsGLRegisterImage_v3000 = CUresult (*)(CUgraphicsResource*, unsigned, unsigned,
                                                         unsigned);
using PFN_cuGraphicsEGLRegisterImage_v7000 = CUresult (*)(CUgraphicsResource*, void*, unsigned);
using PFN_cuEGLStreamConsumerConnect_v7000 = CUresult (*)(void**, void*);
using PFN_cuEGLStreamConsumerConnectWithFlags_v8000 = CUresult (*)(void**, void*, unsigned);
using PFN_cuEGLStreamProducerConnect_v7000 = CUresult (*)(void**, void*, int, int);
using PFN_cuEventCreateFromEGLSync_v9000 = CUresult (*)(CUevent*, void*, unsigned);
using PFN_cuVDPAUCtxCreate_v3020 = CUresult (*)(CUcontext*, unsigned, CUdevice, unsigned, void*);
using PFN_cuGraphicsVDPAURegisterVideoSurface_v3010 = PFN_cuGraphicsGLRegisterBuffer_v3000;
using PFN_cuGraphicsVDPAURegisterOutputSurface_v3010 = PFN_cuGraphicsGLRegisterBuffer_v3000;

namespace gpumem {

template <typename Function>
struct Signature;

template <typename... Parameters>
struct Signature<CUresult (*)(Parameters...)> {
  template <size_t kIndex>
  using Parameter = std::tuple_element_t<kIndex, std::tuple<Parameters...>>;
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

#define GPUMEM_PARAMETER(Function, index) ::gpumem::Signature<Function>::Parameter<index> a##index
#define GPUMEM_ARGUMENT(Function, index) a##index
