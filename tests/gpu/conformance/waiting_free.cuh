// cudaFree waits for the device, and programs rely on all that comes with that wait.
#pragma once

#include <atomic>
#include <chrono>
#include <ctime>

#include "tests/gpu/conformance/case.cuh"

namespace gpumem::test {

CASE(free_waits_before_its_block_is_used_again) {
  warm_cache();
  cudaStream_t earlier = new_stream();
  cudaStream_t later = new_stream();
  int* block = device_block(kMiB);
  fill(block, kMiB, 1, earlier, kSlowMs);
  OK(cudaFree(block));
  block = device_block(kMiB);
  fill(block, kMiB, 2, later);
  REQUIRE(holds(block, kMiB, 2));
}

CASE(free_waits_for_a_copy_to_pinned_memory) {
  warm_cache();
  cudaStream_t stream = new_stream();
  int* on_host = pinned_block(sizeof(int));
  int* on_device = device_block(sizeof(int));
  int* scratch = device_block(kMiB);
  *on_host = 0;
  fill(on_device, sizeof(int), 3, stream, kSlowMs);
  OK(cudaMemcpyAsync(on_host, on_device, sizeof(int), cudaMemcpyDeviceToHost, stream));
  OK(cudaFree(scratch));
  REQUIRE_EQ(*on_host, 3);
}

CASE(free_orders_two_streams) {
  warm_cache();
  cudaStream_t earlier = new_stream();
  cudaStream_t later = new_stream();
  int* shared = device_block(kKiB);
  int* scratch = device_block(kMiB);
  fill(shared, kKiB, 1, earlier, kSlowMs);
  OK(cudaFree(scratch));
  fill(shared, kKiB, 2, later);
  REQUIRE(holds(shared, kKiB, 2));
}

CASE(free_waits_for_a_timers_events) {
  warm_cache();
  cudaEvent_t begun = new_event();
  cudaEvent_t ended = new_event();
  int* block = device_block(kMiB);
  OK(cudaEventRecord(begun));
  fill(block, kKiB, 1, nullptr, kSlowMs);
  OK(cudaEventRecord(ended));
  OK(cudaFree(block));
  float milliseconds = 0;
  OK(cudaEventElapsedTime(&milliseconds, begun, ended));
  REQUIRE(milliseconds > 0.9 * kSlowMs);
}

CASE(free_waits_for_a_host_callback) {
  static std::atomic<bool> ran{false};
  warm_cache();
  int* block = device_block(kMiB);
  fill(block, kKiB, 1, nullptr, kSlowMs);
  const cudaHostFn_t callback = [](void* /*unused*/) { ran = true; };
  OK(cudaLaunchHostFunc(nullptr, callback, nullptr));
  OK(cudaFree(block));
  REQUIRE(ran);
}

static __global__ void greet() { printf("hello from the device\n"); }

// The test compares what it prints.
CASE(free_flushes_a_kernels_printf) {
  warm_cache();
  int* block = device_block(kMiB);
  greet<<<1, 1>>>();
  OK(cudaFree(block));
}

CASE(free_returns_an_earlier_kernels_fault) {
  warm_cache();
  int* block = device_block(kMiB);
  fill(nullptr, sizeof(int), 1, nullptr, kSlowMs);
  REQUIRE_EQ(cudaFree(block), cudaErrorIllegalAddress);
}

CASE(free_sleeps_if_the_context_blocks) {
  constexpr int kKernelMs = 400;
  OK(cudaSetDevice(0));
  OK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  warm_cache();
  int* block = device_block(kMiB);
  const auto launched = std::chrono::steady_clock::now();
  fill(block, kKiB, 1, nullptr, kKernelMs);
  const std::clock_t processor_time = std::clock();
  OK(cudaFree(block));
  REQUIRE((std::clock() - processor_time) * 1000 / CLOCKS_PER_SEC < kKernelMs / 3);
  REQUIRE(std::chrono::steady_clock::now() - launched > std::chrono::milliseconds(kKernelMs - 10));
}

struct Handshake {
  int sent;
  int received;
};

// It gives up in the end, so that a free that waits for it fails the case and does not hang.
static __global__ void await_host(volatile Handshake* handshake) {
  const long long end = nanoseconds() + 2'000'000'000;
  while (handshake->sent == 0 && nanoseconds() < end) {
  }
  handshake->received = handshake->sent;
}

CASE(pinned_free_does_not_wait_for_another_context) {
  load_kernel();
  for (int round = 0; round < 20; ++round) OK(cudaFreeHost(pinned_block(4 * kMiB)));
  int* staging = pinned_block(4 * kMiB);
  CUcontext primary = current_context();
  CUcontext second = nullptr;
  OK(cuCtxCreate_v4(&second, nullptr, 0, 0));
  volatile Handshake* handshake = reinterpret_cast<Handshake*>(pinned_block(kKiB));
  handshake->sent = 0;
  handshake->received = 0;
  await_host<<<1, 1>>>(handshake);
  OK(cudaGetLastError());

  OK(cuCtxSetCurrent(primary));
  OK(cudaFreeHost(staging));
  handshake->sent = 1;
  OK(cuCtxSetCurrent(second));
  OK(cudaDeviceSynchronize());
  REQUIRE_EQ(handshake->received, 1);
}

}  // namespace gpumem::test
