// The default pool's controls, and pools that the program makes.
#include <latch>

#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

void set_attribute(CUmemPool_attribute attribute, cuuint64_t value) {
  OK(cu.MemPoolSetAttribute(default_pool(), attribute, &value));
}

uint64_t reserved() { return pool_attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT); }

void allocate_free_and_wait(size_t bytes) {
  OK(cu.MemFreeAsync(async_block(bytes, nullptr), nullptr));
  OK(cu.StreamSynchronize(nullptr));
}

TEST_P(Everywhere, ThresholdAndTrimHold) {
  run([] {
    REQUIRE_EQ(pool_attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 0);
    set_attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX);
    REQUIRE_EQ(pool_attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), UINT64_MAX);
    allocate_free_and_wait(kGiB);
    REQUIRE(reserved() >= kGiB);
    OK(cu.MemPoolTrimTo(default_pool(), 0));
    REQUIRE_EQ(reserved(), 0);
    set_attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 0);
    allocate_free_and_wait(kKiB);
    REQUIRE_EQ(reserved(), 0);
  });
}

TEST(Pools, ArenaKeepsWhatTheProgramAsksItToKeep) {
  scenario({"GPUMEM_IDLE_RELEASE=10ms"}, [] {
    set_attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 512 * kMiB);
    allocate_free_and_wait(kGiB);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    REQUIRE_EQ(reserved(), 512 * kMiB);
    OK(cu.MemPoolTrimTo(default_pool(), 100 * kMiB));
    REQUIRE(reserved() >= 100 * kMiB && reserved() <= 132 * kMiB);
  });
}

TEST(Pools, TrimsThatRaceLeaveWhatTheProgramAsksToKeep) {
  scenario({}, [] {
    set_attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 128 * kMiB);
    for (int round = 0; round < (on_gpu() ? 10 : 1000); ++round) {
      OK(cu.MemFreeAsync(async_block(kGiB, nullptr), nullptr));
      std::latch ready(2);
      const auto trim = [&] {
        ready.arrive_and_wait();
        OK(cu.CtxSynchronize());
        OK(cu.MemPoolTrimTo(default_pool(), 64 * kMiB));
      };
      std::thread other = start_thread(trim);
      trim();
      other.join();
      REQUIRE(reserved() >= 64 * kMiB);
    }
  });
}

TEST_P(Everywhere, UsageAndItsHighWaterMarkHold) {
  run([] {
    const CUdeviceptr first = async_block(8 * kMiB, nullptr);
    async_block(4 * kMiB, nullptr);
    OK(cu.MemFreeAsync(first, nullptr));
    OK(cu.StreamSynchronize(nullptr));
    REQUIRE_EQ(pool_attribute(CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 4 * kMiB);
    REQUIRE_EQ(pool_attribute(CU_MEMPOOL_ATTR_USED_MEM_HIGH), 12 * kMiB);
    REQUIRE(pool_attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) >= 12 * kMiB);
    set_attribute(CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0);
    async_block(2 * kMiB, nullptr);
    REQUIRE_EQ(pool_attribute(CU_MEMPOOL_ATTR_USED_MEM_HIGH), 6 * kMiB);
  });
}

TEST(Pools, TurningOffAReusePolicyLeavesReuseToTheDriver) {
  const Outcome outcome = scenario({}, [] {
    const CUdeviceptr earlier = async_block(kMiB, nullptr);
    set_attribute(CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, 0);
    OK(cu.MemFreeAsync(earlier, nullptr));
    REQUIRE(async_block(kMiB, nullptr) != earlier);
  });
  EXPECT_EQ(outcome.number("/devices/0/forwarded"), 1);
}

TEST_P(Everywhere, PoolThatTheProgramChoseIsUsedUntilItIsDestroyed) {
  run([] {
    allocate_free_and_wait(8 * kMiB);
    CUmemoryPool pool = new_pool();
    OK(cu.DeviceSetMemPool(0, pool));
    const CUdeviceptr block = async_block(8 * kMiB, nullptr);
    REQUIRE_EQ(pool_attribute(CU_MEMPOOL_ATTR_USED_MEM_CURRENT, pool), 8 * kMiB);
    OK(cu.MemFreeAsync(block, nullptr));
    OK(cu.MemPoolDestroy(pool));
    async_block(2 * kMiB, nullptr);
    REQUIRE_EQ(pool_attribute(CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 2 * kMiB);
  });
}

TEST(Pools, DirectUsersOfTheDriversPoolReuseWhatGpumemFreed) {
  scenario({"GPUMEM_USE_ASYNC=1"}, [] {
    OK(cu.MemFree(device_block(200 * kMiB)));
    OK(cu.CtxSynchronize());
    const uint64_t before = reserved();
    CUdeviceptr block = 0;
    OK(cu.MemAllocFromPoolAsync(&block, 200 * kMiB, default_pool(), new_stream()));
    REQUIRE(before >= 200 * kMiB && reserved() == before);
  });
}

TEST(Pools, AsyncCallsGoToTheDriverOnADeviceWithoutVmm) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({"GPUSIM_TRAITS=no_vmm"}, [] { allocate_free_and_wait(kMiB); });
  EXPECT_EQ(outcome.number("/devices/0/forwarded"), 1);
}

}  // namespace
}  // namespace gpumem::test
