// Managed memory and CUDA arrays are reused, and a reused one cannot be told from a new one.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr CUmemLocation kCard{CU_MEM_LOCATION_TYPE_DEVICE, 0};

int range_attribute(CUmem_range_attribute attribute, CUdeviceptr block, size_t bytes) {
  int value = 0;
  OK(cu.MemRangeGetAttribute(&value, sizeof value, attribute, block, bytes));
  return value;
}

TEST(Managed, IsReusedAndCountedAsHitsAndMisses) {
  const Outcome outcome = scenario({}, [] {
    for (int round = 0; round < 10; ++round) {
      const CUdeviceptr block = managed_block(4 * kMiB);
      slow_fill(block, 4 * kMiB, round);
      OK(cu.MemFree(block));
    }
  });
  EXPECT_EQ(outcome.number("/devices/0/calls/malloc_managed"), 10);
  EXPECT_EQ(outcome.number("/devices/0/hits"), 9);
  EXPECT_EQ(outcome.number("/devices/0/misses"), 1);
}

TEST_P(Everywhere, ManagedBlockShowsNothingOfItsEarlierUse) {
  run([] {
    const size_t bytes = 3 * kMiB;
    const unsigned off = 0;
    CUstream stream = new_stream();
    for (const auto& change : std::vector<std::function<CUresult(CUdeviceptr)>>{
             [&](CUdeviceptr block) {
               return cu.MemAdvise(block + kMiB, kMiB, CU_MEM_ADVISE_SET_READ_MOSTLY, kCard);
             },
             [&](CUdeviceptr block) { return cu.MemPrefetchAsync(block, bytes, kCard, 0, stream); },
             [&](CUdeviceptr block) {
               return cu.StreamAttachMemAsync(stream, block, bytes, CU_MEM_ATTACH_SINGLE);
             },
             [&](CUdeviceptr block) {
               return cu.PointerSetAttribute(&off, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block);
             }}) {
      CUdeviceptr block = managed_block(bytes);
      OK(change(block));
      OK(cu.MemFree(block));
      block = managed_block(bytes);
      unsigned syncs = 0;
      OK(cu.PointerGetAttribute(&syncs, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
      REQUIRE_EQ(syncs, 1);
      REQUIRE_EQ(range_attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, block + kMiB, kMiB), 0);
      REQUIRE_EQ(range_attribute(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, block, bytes),
                 CU_DEVICE_INVALID);
      OK(cu.MemFree(block));
    }
  });
}

TEST_P(Everywhere, ManagedBlockIsRefusedWhereTheDriversIs) {
  run([] {
    CUstream stream = new_stream();
    OK(cu.MemFree(managed_block(1000)));
    CUdeviceptr block = 0;
    REQUIRE_EQ(cu.MemAllocManaged(&block, 1000, 0), CUDA_ERROR_INVALID_VALUE);
    block = managed_block(1000);
    REQUIRE_EQ(cu.MemFreeAsync(block, stream), CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE_EQ(cu.MemFreeHost(pointer_to(block)), CUDA_ERROR_INVALID_VALUE);
    for (const size_t length : {500, 1024}) {
      REQUIRE_EQ(cu.StreamAttachMemAsync(stream, block, length, CU_MEM_ATTACH_SINGLE),
                 CUDA_ERROR_INVALID_VALUE);
    }
    OK(cu.StreamAttachMemAsync(stream, block, 1000, CU_MEM_ATTACH_SINGLE));
    OK(cu.MemFree(block));
    REQUIRE_EQ(cu.MemFree(block), CUDA_ERROR_INVALID_VALUE);
  });
}

TEST(Managed, AdviceOnASmallBlockIsNotKeptAliveByItsNeighbour) {
  const Outcome outcome = scenario({}, [] {
    const CUdeviceptr advised = managed_block(kKiB);
    OK(cu.MemFree(managed_block(kKiB)));
    OK(cu.MemAdvise(advised, kKiB, CU_MEM_ADVISE_SET_READ_MOSTLY, kCard));
    OK(cu.MemFree(advised));
    REQUIRE_EQ(range_attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, managed_block(kKiB), kKiB), 0);
  });
  EXPECT_EQ(outcome.number("/devices/0/hits"), 0);
  EXPECT_EQ(outcome.number("/devices/0/held_bytes"), kKiB);
}

TEST(Managed, BlockThatMayNeverHaveBeenUsedDoesNotLiftTheBoundOnThePeak) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    OK(cu.MemFree(managed_block(3 * kGiB)));
    const size_t before = sim->used_bytes(0);
    for (size_t bytes = 128 * kMiB; bytes <= 512 * kMiB; bytes += 64 * kMiB) {
      for (int round = 0; round < 3; ++round) OK(cu.MemFree(device_block(bytes)));
      REQUIRE(sim->used_bytes(0) - before <= bytes + bytes / 4 + 64 * kMiB);
    }
  });
}

TEST(Managed, QueryOfFreeMemoryDoesNotPayForEveryEarlierFree) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_IDLE_RELEASE=off"}, [] {
    const size_t free_before = free_bytes();
    std::vector<CUdeviceptr> blocks(3000);
    for (CUdeviceptr& block : blocks) block = managed_block(512);
    for (const CUdeviceptr block : blocks) OK(cu.MemFree(block));
    // Those that stay do not keep a new size out.
    const uint64_t misses_before = sim->calls("cuMemAllocManaged");
    for (int round = 0; round < 10; ++round) OK(cu.MemFree(managed_block(8 * kMiB)));
    REQUIRE_EQ(sim->calls("cuMemAllocManaged") - misses_before, 1);
    const uint64_t frees_before = sim->calls("cuMemFree_v2");
    REQUIRE_EQ(free_bytes(), free_before);
    REQUIRE_AT_MOST(sim->calls("cuMemFree_v2") - frees_before, 256);
  });
}

TEST(Managed, MissInAFullCacheGivesBackOneSmallBlock) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_IDLE_RELEASE=off"}, [] {
    for (int round = 0; round < 3; ++round) OK(cu.MemFree(managed_block(128 * kMiB)));
    std::vector<CUdeviceptr> blocks(300);
    for (CUdeviceptr& block : blocks) block = managed_block(4 * kKiB);
    for (const CUdeviceptr block : blocks) OK(cu.MemFree(block));
    const uint64_t frees = sim->calls("cuMemFree_v2");
    managed_block(100 * kKiB);
    REQUIRE_EQ(sim->calls("cuMemFree_v2") - frees, 1);
    const uint64_t misses = sim->calls("cuMemAllocManaged");
    managed_block(128 * kMiB);
    REQUIRE_EQ(sim->calls("cuMemAllocManaged"), misses);
  });
}

TEST(Arrays, MissInAFullCacheGivesBackOnlyWhatItNeeds) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_IDLE_RELEASE=off"}, [] {
    std::vector<CUarray> arrays(40);
    for (CUarray& array : arrays) array = new_array(4096, 64);
    for (CUarray array : arrays) OK(cu.ArrayDestroy(array));
    const uint64_t frees = sim->calls("cuArrayDestroy");
    new_array(32, 64);
    REQUIRE_EQ(sim->calls("cuArrayDestroy") - frees, 1);
  });
}

TEST(Arrays, IdleOnesHoldAtMost64MiBHoweverOftenTheyAreReused) {
  for (const size_t side : {128, 4096, 8192}) {
    const Outcome outcome = scenario({}, [&] {
      for (int round = 0; round < 3; ++round) {
        std::vector<CUarray> arrays(side == 128 ? 400 : 3);
        for (CUarray& array : arrays) array = new_array(side, side / 2);
        for (CUarray array : arrays) OK(cu.ArrayDestroy(array));
      }
    });
    // Each small one can hold a page of 2 MiB.
    const size_t most = side == 128 ? 32 * side * side * sizeof(float) : 64 * kMiB;
    EXPECT_LE(outcome.number("/devices/0/held_bytes"), most);
  }
}

TEST(Arrays, NewShapeTakesThePlaceOfOldOnes) {
  const Outcome outcome = scenario({}, [] {
    OK(cu.ArrayDestroy(new_array(4096, 3000)));
    for (int round = 0; round < 5; ++round) OK(cu.ArrayDestroy(new_array(4096, 2000)));
  });
  EXPECT_EQ(outcome.number("/devices/0/hits"), 4);
}

TEST(Arrays, OnlyTheSameShapeIsReused) {
  const Outcome outcome = scenario({}, [] {
    for (int round = 0; round < 3; ++round) {
      for (const auto& [width, height, depth] :
           {std::array<size_t, 3>{640, 480, 0}, {480, 640, 0}, {640, 480, 1}}) {
        CUarray array = new_array(width, height, depth);
        CUDA_ARRAY3D_DESCRIPTOR shape{};
        OK(cu.Array3DGetDescriptor(&shape, array));
        REQUIRE(shape.Width == width && shape.Height == height && shape.Depth == depth);
        OK(cu.ArrayDestroy(array));
      }
    }
  });
  EXPECT_EQ(outcome.number("/devices/0/calls/malloc_array"), 9);
  EXPECT_EQ(outcome.number("/devices/0/calls/free_array"), 9);
  EXPECT_EQ(outcome.number("/devices/0/hits"), 6);
  EXPECT_EQ(outcome.number("/devices/0/live_blocks"), 0);
}

TEST_P(Everywhere, ArrayFreeWaitsFlushesAndReportsAsTheDriversDoes) {
  const Outcome outcome = run([] {
    OK(cu.ArrayDestroy(new_array(64, 64)));
    CUarray array = new_array(64, 64);
    say(1, new_stream(), 30);
    OK(cu.ArrayDestroy(array));
    std::puts("freed");
    std::fflush(stdout);
    // The real driver gives this code too, or crashes.
    if (!on_gpu()) REQUIRE_EQ(cu.ArrayDestroy(array), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    REQUIRE_EQ(cu.ArrayDestroy(nullptr), CUDA_ERROR_INVALID_HANDLE);
    array = new_array(64, 64);
    fault(nullptr, 30);
    REQUIRE_EQ(cu.ArrayDestroy(array), CUDA_ERROR_ILLEGAL_ADDRESS);
  });
  EXPECT_EQ(outcome.output, "say 1\nfreed\n");
}

TEST(Arrays, IdleOnesEndWithTheirContext) {
  const Outcome outcome = scenario({}, [] {
    for (int round = 0; round < 2; ++round) {
      OK(cu.ArrayDestroy(new_array(64, 64)));
      OK(cu.MemFree(managed_block(kKiB)));
      OK(cu.DevicePrimaryCtxReset(0));
      use_device();
    }
  });
  EXPECT_EQ(outcome.number("/devices/0/hits"), 0);
  EXPECT_EQ(outcome.number("/devices/0/held_bytes"), 0);
}

TEST(Arrays, FreeMemoryReturnsToItsEarlierValueAndShapesThatNeverRepeatAreNotKept) {
  scenario({}, [] {
    OK(cu.ArrayDestroy(new_array(8, 8)));
    const size_t before = free_bytes();
    for (size_t height = 1000; height < 1040; ++height) {
      OK(cu.ArrayDestroy(new_array(4096, height)));
      if (!on_gpu()) REQUIRE(sim->used_bytes(0) <= 4 * kGiB - before + 64 * kMiB);
    }
    REQUIRE_EQ(free_bytes(), before);
  });
}

}  // namespace
}  // namespace gpumem::test
