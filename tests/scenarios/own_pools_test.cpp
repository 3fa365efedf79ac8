// Pools that the program makes: each has its own counters, threshold, access and lifetime.
#include <array>

#include "tests/scenarios/own_pools.h"

namespace gpumem::test {
namespace {

CUmemoryPool pool_of_block(CUdeviceptr block) {
  CUmemoryPool pool = nullptr;
  OK(cu.PointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, block));
  return pool;
}

TEST(OwnPools, AreServedLikeTheDefaultOneHoweverTheyAreReached) {
  const Outcome outcome = scenario({}, [] {
    CUmemoryPool pool = new_pool();
    for (int round = 0; round < 20; ++round) {
      request_from(pool, 4 * kMiB);
      request_from(default_pool(), 4 * kMiB);
    }
    OK(cu.DeviceSetMemPool(0, pool));
    kAsyncSource.cycle(4 * kMiB, 10);
  });
  EXPECT_EQ(outcome.number("/devices/0/hits"), 48);
  EXPECT_EQ(outcome.number("/devices/0/misses"), 2);
  EXPECT_EQ(outcome.number("/devices/0/calls/malloc_from_pool"), 40);
  EXPECT_EQ(outcome.number("/devices/0/calls/malloc_async"), 10);
  EXPECT_EQ(outcome.number("/devices/0/live_blocks"), 0);
}

TEST_P(Everywhere, EachPoolCountsItsOwnBlocks) {
  run([] {
    CUmemoryPool one = new_pool();
    CUmemoryPool other = new_pool();
    CUstream stream = new_stream();
    for (int round = 0; round < 3; ++round) {
      const CUdeviceptr first = block_from(one, 8 * kMiB, stream);
      const CUdeviceptr second = block_from(other, 2 * kMiB, stream);
      const CUdeviceptr third = async_block(kMiB, stream);
      REQUIRE(pool_of_block(first) == one && pool_of_block(second + 100) == other);
      REQUIRE(pool_of_block(third) == default_pool());
      OK(cu.MemFreeAsync(first, stream));
      OK(cu.StreamSynchronize(stream));
      REQUIRE_EQ(pool_attribute(kUsed, one), 0);
      REQUIRE_EQ(pool_attribute(kUsed, other), 2 * kMiB);
      REQUIRE_EQ(pool_attribute(kUsed), kMiB);
      OK(cu.MemFreeAsync(second, nullptr));
      OK(cu.MemFreeAsync(third, stream));
      OK(cu.CtxSynchronize());
    }
    REQUIRE_EQ(pool_attribute(kMostUsed, one), 8 * kMiB);
    REQUIRE_EQ(pool_attribute(kMostUsed, other), 2 * kMiB);
    REQUIRE_EQ(pool_attribute(kMostUsed), kMiB);
  });
}

TEST_P(Everywhere, EachPoolObeysItsOwnThresholdAndTrim) {
  run([] {
    CUmemoryPool keeps_all = pool_that_keeps(UINT64_MAX);
    CUmemoryPool keeps_none = pool_that_keeps(0);
    for (int round = 0; round < 3; ++round) {
      request_from(keeps_all, 200 * kMiB);
      request_from(keeps_none, 200 * kMiB);
    }
    REQUIRE(pool_attribute(kReserved, keeps_all) >= 200 * kMiB);
    REQUIRE_EQ(pool_attribute(kReserved, keeps_none), 0);
    REQUIRE_EQ(pool_attribute(kReserved), 0);
    OK(cu.MemPoolTrimTo(default_pool(), 0));
    REQUIRE(pool_attribute(kReserved, keeps_all) >= 200 * kMiB);
    OK(cu.MemPoolTrimTo(keeps_all, 0));
    REQUIRE_EQ(pool_attribute(kReserved, keeps_all), 0);
  });
}

TEST(OwnPools, ManagedMemoryThatIsNotOnTheCardCostsThemNothing) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
    request_from(pool, kGiB);
    managed_block(free_bytes() - kGiB - 256 * kMiB);
    device_block(kGiB);
    REQUIRE(pool_attribute(kReserved, pool) >= kGiB);
  });
}

TEST(OwnPools, OneThatIsLeftToTheDriverIsTrimmedOnlyByTheProgram) {
  scenario({"GPUMEM_IDLE_RELEASE=50ms"}, [] {
    CUmemoryPool pool = new_pool(512 * kMiB);
    OK(cu.MemFreeAsync(block_from(pool, 128 * kMiB), nullptr));
    OK(cu.MemFree(device_block(kMiB)));
    free_bytes();
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    REQUIRE(pool_attribute(kReserved, pool) >= 128 * kMiB);
    OK(cu.MemPoolTrimTo(pool, 64 * kMiB));
    REQUIRE(pool_attribute(kReserved, pool) >= 64 * kMiB);
    OK(cu.MemPoolTrimTo(pool, 0));
    REQUIRE_EQ(pool_attribute(kReserved, pool), 0);
  });
}

TEST(OwnPools, WhatBusyStreamsMadeOneKeepLeavesTheOtherCachesAlone) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
    for (int streams = 0; streams < 4; ++streams) {
      CUstream stream = new_stream();
      sim->hold(stream);
      OK(cu.MemFreeAsync(block_from(pool, 128 * kMiB, stream), stream));
    }
    sim->release();
    const uint64_t before = sim->calls("cuMemAlloc_v2");
    for (int round = 0; round < 10; ++round) OK(cu.MemFree(device_block(8 * kMiB)));
    REQUIRE_EQ(sim->calls("cuMemAlloc_v2") - before, 1);
  });
}

TEST(OwnPools, OneThatIsDestroyedKeepsItsLiveBlocksAndGivesAllBack) {
  scenario({}, [] {
    Meter meter(cu);
    for (int round = 0; round < 100; ++round) {
      CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
      REQUIRE_EQ(pool_attribute(kMostUsed, pool), 0);
      const CUdeviceptr block = block_from(pool, 2 * kMiB);
      request_from(pool, 100 * kMiB);
      OK(cu.MemPoolDestroy(pool));
      REQUIRE_AT_MOST(meter.card(), 32 * kMiB);
      fill(block, 2 * kMiB, round);
      REQUIRE(holds(block, 2 * kMiB, round));
      OK(cu.MemFreeAsync(block, nullptr));
      OK(cu.StreamSynchronize(nullptr));
      REQUIRE_EQ(meter.card(), 0);
    }
  });
}

TEST(OwnPools, ReuseFollowsEventsAndNeverRaces) {
  scenario({}, [] {
    CUmemoryPool pool = new_pool();
    CUstream maker = new_stream();
    CUstream user = new_stream();
    for (int round = 0; round < 10; ++round) {
      const CUdeviceptr buffer = block_from(pool, 64 * kMiB, maker);
      fill(buffer, kKiB, round, maker);
      hand_over(maker, user);
      fill(buffer, kKiB, -round, user, 5);
      OK(cu.MemFreeAsync(buffer, user));
      hand_over(user, maker);
    }
    REQUIRE_EQ(pool_attribute(kReserved, pool), 64 * kMiB);
  });
}

TEST(OwnPools, IdleBytesOfOneServeAnotherOnAFullCard) {
  scenario({}, [] {
    const size_t most = free_bytes() / 4 * 3;
    for (int round = 0; round < 3; ++round) request_from(pool_that_keeps(UINT64_MAX), most);
    device_block(most);
  });
}

TEST(OwnPools, OneWhoseReuseIsRestrictedKeepsNothingBesideTheDriversPool) {
  scenario({}, [] {
    Meter meter(cu);
    CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
    request_from(pool, 512 * kMiB);
    cuuint64_t off = 0;
    OK(cu.MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, &off));
    request_from(pool, 512 * kMiB);
    REQUIRE_AT_MOST(meter.card(), 512 * kMiB + kAllowance);
  });
}

TEST(OwnPools, ChoiceHoldsWhileAnotherThreadDestroysPools) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    const std::array pools{new_pool(), new_pool()};
    OK(cu.DeviceSetMemPool(0, pools[1]));
    std::thread other = start_thread([] {
      for (int round = 0; round < 300; ++round) OK(cu.MemPoolDestroy(new_pool()));
    });
    for (int round = 0; round < 300; ++round) {
      OK(cu.DeviceSetMemPool(0, pools[round % 2]));
      const CUdeviceptr block = async_block(kKiB, nullptr);
      REQUIRE(pool_of_block(block) == pools[round % 2]);
      OK(cu.MemFreeAsync(block, nullptr));
    }
    other.join();
  });
}

TEST(OwnPools, ThoseThatAnArenaCannotStandInForStayWithTheDriver) {
  const Outcome outcome = scenario({}, [] {
    for (const bool can_be_exported : {false, true}) {
      CUmemPoolProps properties{};
      properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
      properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
      if (can_be_exported)
        properties.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
      else
        properties.maxSize = 64 * kMiB;
      CUmemoryPool pool = nullptr;
      OK(cu.MemPoolCreate(&pool, &properties));
      request_from(pool, kMiB);
      OK(cu.DeviceSetMemPool(0, pool));
      kAsyncSource.cycle(kMiB, 1);
      OK(cu.MemPoolDestroy(pool));
      kAsyncSource.cycle(kMiB, 1);
    }
  });
  EXPECT_EQ(outcome.number("/devices/0/forwarded"), 4);
}

}  // namespace
}  // namespace gpumem::test
