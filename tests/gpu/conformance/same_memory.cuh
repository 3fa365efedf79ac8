// A program needs no more memory than on plain CUDA. The card must have no other user.
#pragma once

#include <sys/resource.h>

#include <random>
#include <thread>

#include "tests/gpu/conformance/case.cuh"
#include "tools/client/meter.h"

namespace gpumem::test {

// Made once the context and the kernel are on the card.
class CardGrowth {
 public:
  void require_at_most(size_t plain_bytes) {
    const int64_t grown = meter_.card();
    std::fprintf(stderr, "the card's use grew by %lld MiB\n", static_cast<long long>(grown >> 20));
    REQUIRE(grown <= static_cast<int64_t>(plain_bytes + 64 * kMiB));
  }

 private:
  static CudaApi started_driver() {
    load_kernel();
    CudaApi driver;
    REQUIRE(driver.load());
    return driver;
  }

  Meter meter_{started_driver()};
};

inline void allocate_and_free(size_t bytes, int rounds) {
  while (rounds-- > 0) OK(cudaFree(device_block(bytes)));
}

inline void put_after(cudaStream_t later, cudaStream_t earlier, cudaEvent_t event) {
  OK(cudaEventRecord(event, earlier));
  OK(cudaStreamWaitEvent(later, event));
}

// The driver's default pool reserves twice the card in addresses, once the program names it.
CASE(address_limit_that_suits_plain_cuda_is_enough) {
  load_kernel();
  size_t available = 0;
  size_t card = 0;
  OK(cudaMemGetInfo(&available, &card));
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const size_t large = card / 4;
  const rlimit limit{pages * sysconf(_SC_PAGESIZE) + 2 * card + large + 28 * kGiB, RLIM_INFINITY};
  OK(setrlimit(RLIMIT_AS, &limit));
  cudaMemPool_t pool = nullptr;
  uint64_t keep_all = UINT64_MAX;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
  async_block(kMiB, new_stream());
  device_block(large);
}

CASE(producer_and_consumer_streams_share_one_buffer) {
  constexpr size_t kBuffer = 256 * kMiB;
  CardGrowth growth;
  cudaStream_t producer = new_stream();
  cudaStream_t consumer = new_stream();
  cudaEvent_t turn = new_event();
  for (int item = 0; item < 40; ++item) {
    int* buffer = async_block(kBuffer, producer);
    fill(buffer, kKiB, item, producer);
    put_after(consumer, producer, turn);
    fill(buffer, kKiB, 0, consumer, 10);
    OK(cudaFreeAsync(buffer, consumer));
    put_after(producer, consumer, turn);
  }
  growth.require_at_most(kBuffer);
}

CASE(thread_for_each_request_leaves_nothing_behind) {
  CardGrowth growth;
  // Without a host function, driver 580 can hang an ending thread: see docs/driver-facts.md.
  OK(cudaLaunchHostFunc(
      new_stream(), [](void*) {}, nullptr));
  fill(nullptr, 0, 0, new_stream(), 2000);
  const auto serve = [] {
    int* scratch = async_block(kMiB, cudaStreamPerThread);
    fill(scratch, kKiB, 1, cudaStreamPerThread);
    OK(cudaStreamSynchronize(cudaStreamPerThread));
    OK(cudaFreeAsync(scratch, cudaStreamPerThread));
  };
  for (int count = 0; count < 1000; ++count) std::thread(serve).join();
  growth.require_at_most(32 * kMiB);  // The driver's pool grows by this much at a time.
}

CASE(three_small_frames_share_a_page) {
  constexpr size_t kFrame = size_t{640} * 360 * 3;
  constexpr size_t kPages = 1000;
  CardGrowth growth;
  allocate_and_free(kFrame, 200);
  for (size_t count = 0; count < 3 * kPages; ++count) device_block(kFrame);
  growth.require_at_most(kPages * 2 * kMiB);
}

CASE(blocks_that_were_used_once_go_back_with_their_free) {
  CardGrowth growth;
  std::vector<int*> blocks(std::min<size_t>(7, free_bytes() / kGiB));
  std::generate(blocks.begin(), blocks.end(), [] { return device_block(kGiB); });
  for (int* block : blocks) OK(cudaFree(block));
  growth.require_at_most(0);
}

// Before each block that stays, a slightly larger one lies idle.
CASE(blocks_that_just_fit_still_fit) {
  constexpr size_t kPage = 2 * kMiB;
  load_kernel();
  if (free_bytes() > 13 * kGiB) device_block(round_down(free_bytes() - 12 * kGiB, kPage));
  std::mt19937 random(5);
  for (size_t pages = (free_bytes() - 96 * kMiB) / kPage; pages > 0;) {
    const size_t taken = std::min<size_t>(pages, 60 + random() % 200);
    allocate_and_free((taken + 5) * kPage, 3);
    device_block(taken * kPage);
    pages -= taken;
  }
}

CASE(leak_check_by_free_memory_finds_nothing) {
  load_kernel();
  const size_t baseline = free_bytes();
  for (const size_t bytes : {size_t{1000}, 100 * kKiB, 48 * kMiB + 1}) {
    allocate_and_free(bytes, 20);
    REQUIRE_EQ(free_bytes(), baseline);
  }
}

}  // namespace gpumem::test
