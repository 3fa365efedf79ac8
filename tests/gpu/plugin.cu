// A library with a static cudart of its own, which finds the driver for itself.
#include <cuda_runtime.h>

extern "C" cudaError_t plugin_free_async(void* block, cudaStream_t stream) {
  return cudaFreeAsync(block, stream);
}
