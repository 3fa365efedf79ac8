// A block that is freed on a stream stays in use until that stream reaches the free.
#pragma once

#include <thread>

#include "tests/gpu/conformance/case.cuh"

namespace gpumem::test {

// Leaves a kernel that will write to the freed block.
inline void free_under_slow_kernel(cudaStream_t stream) {
  int* block = async_block(kMiB, stream);
  fill(block, kMiB, 1, stream, kSlowMs);
  OK(cudaFreeAsync(block, stream));
}

inline void require_undisturbed_block(cudaStream_t stream) {
  int* block = async_block(kMiB, stream);
  fill(block, kMiB, 2, stream);
  REQUIRE(holds(block, kMiB, 2));
  OK(cudaFreeAsync(block, stream));
}

CASE(async_block_does_not_reach_another_stream_early) {
  load_kernel();
  cudaStream_t other = new_stream();
  free_under_slow_kernel(new_stream());
  require_undisturbed_block(other);
}

// The driver often gives a new stream the handle of one that was just destroyed.
CASE(async_block_does_not_reach_a_destroyed_streams_successor_early) {
  load_kernel();
  for (int round = 0; round < 8; ++round) {
    for (const auto step : {free_under_slow_kernel, require_undisturbed_block}) {
      cudaStream_t stream = new_stream();
      step(stream);
      OK(cudaStreamDestroy(stream));
    }
  }
}

CASE(async_block_does_not_reach_another_threads_own_stream_early) {
  load_kernel();
  free_under_slow_kernel(cudaStreamPerThread);
  std::thread(require_undisturbed_block, cudaStreamPerThread).join();
}

// If the trim unmaps the block too soon, the kernel faults.
CASE(async_free_is_ordered_by_a_context_wait) {
  load_kernel();
  cudaStream_t writer = new_stream();
  cudaStream_t freer = new_stream();
  cudaEvent_t written = new_event(cudaEventDisableTiming);
  cudaMemPool_t pool = nullptr;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  int* block = async_block(2 * kMiB, writer);
  fill(block, 2 * kMiB, 1, writer, 2 * kSlowMs);
  OK(cudaEventRecord(written, writer));
  OK(cuCtxWaitEvent(current_context(), written));
  OK(cudaFreeAsync(block, freer));
  OK(cudaStreamSynchronize(freer));
  OK(cudaMemPoolTrimTo(pool, 0));
  OK(cudaDeviceSynchronize());
}

}  // namespace gpumem::test
