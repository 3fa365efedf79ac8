// Short forms of CUDA calls for the test programs. Each ends the process if its call fails.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <vector>

#include "core/base/units.h"
#include "tests/support/require.h"

namespace gpumem::test {

// Long enough for the host to make its next few calls while the kernel still runs.
inline constexpr int kSlowMs = 50;

__device__ inline long long nanoseconds() {
  long long time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

static __global__ void fill_words(int* words, size_t count, int value, int delay_ms) {
  for (const long long end = nanoseconds() + delay_ms * 1'000'000LL; nanoseconds() < end;) {
  }
  for (size_t i = threadIdx.x; i < count; i += blockDim.x) words[i] = value;
}

// Queues a kernel that idles for `delay_ms`, and then writes.
inline void fill(int* block, size_t bytes, int value, cudaStream_t stream = nullptr,
                 int delay_ms = 0) {
  fill_words<<<1, 128, 0, stream>>>(block, bytes / sizeof(int), value, delay_ms);
  OK(cudaGetLastError());
}

// A kernel's first launch loads it, which waits for the device and so would hide a race.
inline void load_kernel() {
  fill(nullptr, 0, 0);
  OK(cudaDeviceSynchronize());
}

// Waits for the device first.
inline bool holds(const int* block, size_t bytes, int value) {
  std::vector<int> words(bytes / sizeof(int));
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(words.data(), block, words.size() * sizeof(int), cudaMemcpyDefault));
  return static_cast<size_t>(std::count(words.begin(), words.end(), value)) == words.size();
}

inline int* device_block(size_t bytes) {
  int* block = nullptr;
  OK(cudaMalloc(&block, bytes));
  return block;
}

inline int* async_block(size_t bytes, cudaStream_t stream) {
  int* block = nullptr;
  OK(cudaMallocAsync(&block, bytes, stream));
  return block;
}

inline int* pinned_block(size_t bytes) {
  int* block = nullptr;
  OK(cudaMallocHost(&block, bytes));
  return block;
}

// It is not ordered with the legacy stream.
inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline cudaEvent_t new_event(unsigned flags = cudaEventDefault) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreateWithFlags(&event, flags));
  return event;
}

inline size_t free_bytes() {
  size_t free = 0;
  size_t total = 0;
  OK(cudaMemGetInfo(&free, &total));
  return free;
}

// Shows that blocks of 1 MiB are used again, so that the next one is served as a loop's would be.
inline void warm_cache() {
  for (int round = 0; round < 200; ++round) {
    int* block = device_block(kMiB);
    fill(block, sizeof(int), round);
    OK(cudaFree(block));
  }
}

}  // namespace gpumem::test
