// What the GPU benchmarks share.
#pragma once

#include <cuda_runtime.h>
#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "core/base/time.h"
#include "core/base/units.h"

namespace gpumem::bench {

inline void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(result));
  std::_Exit(1);
}

inline double seconds_since(Time start) {
  return std::chrono::duration<double>(now() - start).count();
}

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline char* device_block(size_t bytes) {
  char* block = nullptr;
  check(cudaMalloc(&block, bytes));
  return block;
}

__device__ inline void busy_for(long long duration_ms) {
  const auto time = [] {
    long long nanoseconds = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  };
  for (const long long end = time() + duration_ms * 1'000'000; duration_ms > 0 && time() < end;) {
  }
}

// The driver's own figure. gpumem's cudaMemGetInfo counts its caches as free, so go around it.
inline size_t free_on_card() {
  using Dlsym = void* (*)(void*, const char*);
  static const auto glibc_dlsym =
      reinterpret_cast<Dlsym>(dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym"));
  static const auto get_info = reinterpret_cast<int (*)(size_t*, size_t*)>(
      glibc_dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemGetInfo_v2"));
  size_t free = 0;
  size_t total = 0;
  get_info(&free, &total);
  return free;
}

}  // namespace gpumem::bench
