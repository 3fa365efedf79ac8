// What the pools keep: in which sizes, how much, and for how long.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

TEST_P(Everywhere, RepeatingLoopHitsThePool) {
  NEEDS(!is("NoPool"));
  const Outcome outcome = run([] {
    CUstream stream = new_stream();
    for (size_t round = 0; round < 200; ++round) {
      const size_t bytes = 3'000'000 + round % 7 * 1000;
      OK(cu.MemFree(device_block(bytes)));
      OK(cu.MemFreeAsync(async_block(bytes, stream), stream));
      OK(cu.StreamSynchronize(stream));
      if (sim != nullptr && round == 0) sim->step();  // For what gpumem itself queues at the start.
    }
  });
  EXPECT_EQ(outcome.number("/totals/allocations"), 400);
  EXPECT_GT(outcome.number("/totals/hit_rate"), 0.97);
  EXPECT_EQ(outcome.number("/totals/peak_live_bytes"), 3'006'000);
  EXPECT_EQ(outcome.number("/totals/live_blocks"), 0);
}

TEST(Caching, GrowingSizeMissesOnceForEachDoubling) {
  const Outcome outcome = scenario({}, [] {
    for (size_t bytes = 32 * kKiB; bytes <= kMiB; bytes += kKiB)
      OK(cu.MemFree(device_block(bytes)));
  });
  EXPECT_EQ(outcome.number("/devices/0/misses"), 6);
}

TEST(Caching, FirstBlockOfItsSizeIsNotDoubled) {
  const Outcome outcome = scenario({}, [] { device_block(18 * kMiB); });
  EXPECT_EQ(outcome.number("/totals/peak_held_bytes"), 18 * kMiB);
}

TEST(Caching, RoundingDoesNotTakeTheProcessPastItsLimit) {
  const Outcome outcome = scenario({"GPUMEM_LIMIT=35M"}, [] {
    OK(cu.MemFree(device_block(18 * kMiB)));
    device_block(34 * kMiB);
  });
  EXPECT_EQ(outcome.number("/devices/0/held_bytes"), 34 * kMiB);
}

TEST(Caching, RoundingDoesNotMakeABlockTooLargeToCache) {
  const Outcome outcome = scenario({"GPUMEM_MAX_CACHED=34M"}, [] {
    OK(cu.MemFree(device_block(18 * kMiB)));
    for (int round = 0; round < 10; ++round) OK(cu.MemFree(device_block(34 * kMiB)));
  });
  EXPECT_EQ(outcome.number("/devices/0/misses"), 2);
}

TEST_P(Everywhere, IdleBytesStayWithinTheBound) {
  NEEDS(!on_gpu() && !is("NoPool"));
  for (const auto& [setting, bound] : {std::pair{"GPUMEM_MAX_CACHED=", 4 * kGiB / 10},
                                       {"GPUMEM_MAX_CACHED=50M", 50 * kMiB},
                                       {"GPUMEM_MAX_CACHED=0", 0}}) {
    run(
        [most = bound] {
          const uint64_t empty = sim->used_bytes(0);
          for (size_t bytes = kMiB; bytes < kGiB; bytes += bytes / 3) {
            OK(cu.MemFree(device_block(bytes)));
            REQUIRE(sim->used_bytes(0) - empty <= most);
            OK(cu.MemFreeAsync(async_block(bytes, nullptr), nullptr));
            OK(cu.StreamSynchronize(nullptr));
            REQUIRE(sim->used_bytes(0) - empty <= most);
          }
        },
        {setting});
  }
}

TEST(Caching, RoundingAndReuseWasteAtMostOnePercentOfTheCard) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_MAX_CACHED=100%"}, [] {
    const size_t all = free_bytes();
    std::vector<CUdeviceptr> large(10);
    for (CUdeviceptr& block : large) block = device_block(130 * kMiB);
    for (const CUdeviceptr block : large) OK(cu.MemFree(block));
    for (int count = 0; count < 30; ++count) device_block(66 * kMiB);
    REQUIRE(all - free_bytes() <= 66 * kMiB * 30 + 4 * kGiB / 100);
  });
}

TEST_P(Everywhere, LimitHoldsAndShowsInMemoryInfo) {
  run(
      [] {
        size_t free = 0;
        size_t total = 0;
        OK(cu.MemGetInfo(&free, &total));
        REQUIRE(free == 100 * kMiB && total == 100 * kMiB);
        const CUdeviceptr whole = device_block(40 * kMiB);
        const CUdeviceptr ordered = async_block(40 * kMiB, nullptr);
        REQUIRE_EQ(free_bytes(), 20 * kMiB);
        CUdeviceptr block = 0;
        CUmemGenericAllocationHandle handle = 0;
        const CUmemAllocationProp properties = device_memory_properties();
        REQUIRE_EQ(cu.MemAlloc(&block, 21 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
        REQUIRE_EQ(cu.MemAllocAsync(&block, 21 * kMiB, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
        REQUIRE_EQ(cu.MemCreate(&handle, 22 * kMiB, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
        OK(cu.MemCreate(&handle, 20 * kMiB, &properties, 0));
        OK(cu.MemAddressReserve(&block, 20 * kMiB, 0, 0, 0));
        OK(cu.MemMap(block, 20 * kMiB, 0, handle, 0));
        OK(cu.MemRelease(handle));
        REQUIRE_EQ(free_bytes(), 0);
        OK(cu.MemUnmap(block, 20 * kMiB));
        OK(cu.MemFree(whole));
        OK(cu.MemFreeAsync(ordered, nullptr));
        device_block(100 * kMiB);
      },
      {"GPUMEM_LIMIT=100M"});
}

TEST_P(Everywhere, IdleMemoryGoesBackWithNoFurtherCall) {
  NEEDS(!on_gpu() && !is("NoPool"));
  run(
      [] {
        const uint64_t empty = sim->used_bytes(0);
        const auto leave_blocks = [] {
          OK(cu.MemFreeAsync(async_block(kKiB, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD));
          OK(cu.MemFreeAsync(async_block(kMiB, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD));
        };
        leave_blocks();
        on_another_thread(leave_blocks);
        OK(cu.MemFree(device_block(8 * kMiB)));
        OK(cu.MemFreeHost(pinned_block(kMiB)));
        fill(0, 0, 0);
        OK(cu.CtxSynchronize());
        REQUIRE(eventually(
            [&] { return sim->used_bytes(0) == empty && sim->calls("cuMemFreeHost") == 1; }));
      },
      {"GPUMEM_IDLE_RELEASE=30ms", "GPUMEM_USE_PINNED_POOL=1"});
}

TEST(Caching, BusyLoopDoesNotKeepLargeUnusedBlocksAlive) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_IDLE_RELEASE=50ms", "GPUMEM_MAX_CACHED=100%"}, [] {
    const uint64_t empty = sim->used_bytes(0);
    OK(cu.MemFree(device_block(kGiB)));
    OK(cu.MemFreeAsync(async_block(kGiB, nullptr), nullptr));
    REQUIRE(eventually([&] {
      const CUdeviceptr block = device_block(kMiB);
      fill(block, kMiB, 1);
      OK(cu.MemFree(block));
      OK(cu.MemFreeAsync(async_block(3 * kMiB, nullptr), nullptr));
      return sim->used_bytes(0) - empty < 100 * kMiB;
    }));
  });
}

TEST(Caching, IdleReleaseNeverStallsABusyContext) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_IDLE_RELEASE=20ms"}, [] {
    OK(cu.MemFree(device_block(8 * kMiB)));
    sim->hold(new_stream());
    const uint64_t looks = sim->calls("cuCtxRecordEvent");
    REQUIRE(eventually([&] { return sim->calls("cuCtxRecordEvent") > looks + 3; }));
    fill(0, 0, 0, new_stream());
    REQUIRE_EQ(sim->calls("cuMemFree_v2"), 0);
    sim->release();
    sim->step();
    REQUIRE(eventually([] { return sim->calls("cuMemFree_v2") == 1; }));
  });
}

TEST(Caching, PinnedCacheHasItsOwnBound) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({"GPUMEM_MAX_CACHED=1M"}, [] {
    for (unsigned flags = 0; flags < 8; ++flags) OK(cu.MemFreeHost(pinned_block(32 * kMiB, flags)));
  });
  EXPECT_EQ(outcome.number("/pinned/held_bytes"), 128 * kMiB);
}

TEST(Caching, PinnedCacheKeepsItsBoundWhileAnotherContextIsBusy) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({}, [] {
    CUcontext own = current_context();
    new_context();
    sim->hold(new_stream());
    OK(cu.CtxSetCurrent(own));
    for (unsigned flags = 0; flags < 8; ++flags) OK(cu.MemFreeHost(pinned_block(32 * kMiB, flags)));
  });
  EXPECT_LE(outcome.number("/pinned/held_bytes"), 160 * kMiB);
}

TEST(Caching, ThreadsThatEndBesideEndlessWorkShareTheirMemory) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({}, [] {
    CUevent done = new_event();
    sim->hold(new_stream());
    for (int round = 0; round < 100; ++round) {
      on_another_thread([&] {
        OK(cu.MemFreeAsync(async_block(2 * kMiB, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD));
        OK(cu.EventRecord(done, CU_STREAM_PER_THREAD));
        OK(cu.EventSynchronize(done));
      });
    }
  });
  EXPECT_LE(outcome.number("/totals/peak_held_bytes"), 32 * kMiB);
}

}  // namespace
}  // namespace gpumem::test
