// Allocating and freeing while a stream is captured into a graph.
#pragma once

#include <thread>

#include "tests/gpu/conformance/case.cuh"

namespace gpumem::test {

CASE(graph_owns_what_it_captures) {
  load_kernel();
  cudaStream_t stream = new_stream();
  int* result = device_block(kMiB);
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  int* scratch = async_block(kMiB, stream);
  fill(scratch, kMiB, 5, stream);
  OK(cudaMemcpyAsync(result, scratch, kMiB, cudaMemcpyDeviceToDevice, stream));
  OK(cudaFreeAsync(scratch, stream));
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  int* bystander = async_block(kMiB, stream);
  fill(bystander, kMiB, 6, stream);
  OK(cudaGraphLaunch(executable, stream));
  REQUIRE(holds(result, kMiB, 5) && holds(bystander, kMiB, 6));
}

CASE(thread_local_capture_survives_another_threads_free) {
  warm_cache();
  cudaStream_t stream = new_stream();
  int* block = device_block(kKiB);
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  fill(block, kKiB, 1, stream);
  std::thread([] {
    for (const size_t bytes : {kMiB, 4 * kMiB}) OK(cudaFree(device_block(bytes)));
  }).join();
  cudaGraph_t graph = nullptr;
  OK(cudaStreamEndCapture(stream, &graph));
}

}  // namespace gpumem::test
