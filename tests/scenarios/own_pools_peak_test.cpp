// A pool whose release threshold keeps everything moves its chunks to keep the bound on the peak.
#include <array>
#include <random>

#include "tests/scenarios/own_pools.h"

namespace gpumem::test {
namespace {

// Slow mapping uses up the time that an arena spends on moving chunks by choice.
TEST(OwnPools, OneThatKeepsAllStillKeepsTheBoundOnThePeak) {
  scenario({}, [] {
    if (sim != nullptr) sim->slow_down("cuMemSetAccess", 5);
    CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
    request_from(pool, 1400 * kMiB);
    OK(cu.MemPoolTrimTo(pool, 0));
    cuuint64_t zero = 0;
    OK(cu.MemPoolSetAttribute(pool, kMostUsed, &zero));
    for (size_t bytes = 256 * kMiB; bytes < 296 * kMiB; bytes += 2 * kMiB) {
      const CUdeviceptr temporary = block_from(pool, bytes);
      block_from(pool, 2 * kMiB);
      OK(cu.MemFreeAsync(temporary, nullptr));
      OK(cu.StreamSynchronize(nullptr));
      const uint64_t most_used = pool_attribute(kMostUsed, pool);
      REQUIRE(pool_attribute(kReserved, pool) >= most_used);
      REQUIRE_AT_MOST(pool_attribute(kReserved, pool), most_used + most_used / 4 + kAllowance);
    }
  });
}

TEST(OwnPools, OneThatKeepsAllKeepsThatBoundAfterALargeWarmUp) {
  scenario({}, [] {
    if (sim != nullptr) sim->slow_down("cuMemSetAccess", 5);
    CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
    OK(cu.MemFreeAsync(block_from(pool, 512 * kMiB), nullptr));
    for (size_t bytes = 128 * kMiB; bytes < 256 * kMiB; bytes += 2 * kMiB) {
      const CUdeviceptr temporary = block_from(pool, bytes);
      block_from(pool, 4 * kMiB);
      OK(cu.MemFreeAsync(temporary, nullptr));
      OK(cu.StreamSynchronize(nullptr));
      REQUIRE_AT_MOST(pool_attribute(kReserved, pool), 640 * kMiB + kAllowance);
    }
  });
}

// The driver's pool holds a tenth more than the live peak for such a step, or more.
TEST(OwnPools, OneThatKeepsAllKeepsThatBoundInAStepThatRepeats) {
  NEEDS_SIMULATOR();
  for (unsigned seed = 1; seed <= 3; ++seed) {
    scenario({}, [=] {
      sim->slow_down("cuMemSetAccess", 1);
      CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
      std::array<CUdeviceptr, 12> blocks{};
      for (int round = 0; round < 10; ++round) {
        std::mt19937 random(seed);
        for (int i = 0; i < 200; ++i) {
          CUdeviceptr& block = blocks[random() % blocks.size()];
          if (block != 0) OK(cu.MemFreeAsync(block, nullptr));
          block = block_from(pool, (1 + random() % 256) * kMiB);
        }
        OK(cu.StreamSynchronize(nullptr));
      }
      const uint64_t drivers = pool_attribute(kMostUsed, pool) * 11 / 10;
      REQUIRE_AT_MOST(pool_attribute(kReserved, pool), drivers + drivers / 4 + kAllowance);
    });
  }
}

TEST(OwnPools, MovesDoNotPileUpWhileTheStreamIsBehind) {
  NEEDS_SIMULATOR();
  for (unsigned seed = 1; seed <= 12; ++seed) {
    scenario({}, [=] {
      CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
      CUstream stream = new_stream();
      sim->hold(stream);
      std::array<CUdeviceptr, 3> blocks{};
      for (int round = 0; round < 30; ++round) {
        std::mt19937 random(seed);
        for (int i = 0; i < 40; ++i) {
          CUdeviceptr& block = blocks[random() % blocks.size()];
          if (block != 0) OK(cu.MemFreeAsync(block, stream));
          const uint64_t queries = sim->calls("cuEventQuery");
          OK(cu.MemAllocFromPoolAsync(&block, (1 + random() % 512) * kMiB, pool, stream));
          REQUIRE_AT_MOST(sim->calls("cuEventQuery") - queries, 10);
        }
      }
      REQUIRE_AT_MOST(sim->calls("cuMemRetainAllocationHandle"), 1000);
    });
  }
}

// Three buffers are replaced by larger ones in turn, and then freed. Returns the stream.
CUstream grow_buffers_on_held_stream(CUmemoryPool pool, size_t largest) {
  CUstream stream = new_stream();
  sim->hold(stream);
  std::array<CUdeviceptr, 3> blocks{};
  for (size_t bytes = 64 * kMiB; bytes < largest; bytes += 2 * kMiB) {
    CUdeviceptr& block = blocks[bytes / (2 * kMiB) % blocks.size()];
    if (block != 0) OK(cu.MemFreeAsync(block, stream));
    block = block_from(pool, bytes, stream);
  }
  for (const CUdeviceptr block : blocks) OK(cu.MemFreeAsync(block, stream));
  return stream;
}

TEST(OwnPools, GrowingBuffersKeepTheBoundWhileTheStreamIsBehind) {
  NEEDS_SIMULATOR();
  for (const size_t card : {4 * kGiB, 80 * kGiB}) {
    for (const size_t largest : {300 * kMiB, 400 * kMiB}) {
      scenario({"GPUSIM_MEMORY=" + std::to_string(card)}, [=] {
        CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
        grow_buffers_on_held_stream(pool, largest);
        const uint64_t most_used = pool_attribute(kMostUsed, pool);
        REQUIRE_AT_MOST(pool_attribute(kReserved, pool), most_used + most_used / 4 + kAllowance);
      });
    }
  }
}

TEST(OwnPools, NoAllocationPaysForAllTheMovesThatPiledUp) {
  NEEDS_SIMULATOR();
  scenario({"GPUSIM_MEMORY=" + std::to_string(80 * kGiB)}, [] {
    CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
    CUstream stream = grow_buffers_on_held_stream(pool, kGiB);
    sim->release();
    OK(cu.StreamSynchronize(stream));
    for (int i = 0; i < 6; ++i) {
      const uint64_t before = sim->calls("cuMemUnmap");
      block_from(pool, kGiB, stream);
      REQUIRE_AT_MOST(sim->calls("cuMemUnmap") - before, 30);
    }
  });
}

TEST(OwnPools, MovesThatPiledUpDoNotLiftThePeakOnceTheStreamHasCaughtUp) {
  NEEDS_SIMULATOR();
  scenario({"GPUSIM_MEMORY=" + std::to_string(80 * kGiB)}, [] {
    CUmemoryPool pool = pool_that_keeps(UINT64_MAX);
    CUstream stream = grow_buffers_on_held_stream(pool, kGiB);
    sim->release();
    const auto take = [&](size_t bytes) {
      const CUdeviceptr block = block_from(pool, bytes, stream);
      OK(cu.CtxSynchronize());
      return block;
    };
    // Below the earlier peak, holes of 96 MiB are left for blocks of 256.
    const uint64_t most_used = pool_attribute(kMostUsed, pool);
    std::vector<CUdeviceptr> blocks(most_used / (32 * kMiB));
    for (CUdeviceptr& block : blocks) block = take(32 * kMiB);
    std::ranges::sort(blocks);
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (i % 4 != 0) OK(cu.MemFreeAsync(blocks[i], stream));
    }
    for (size_t i = 0; i < blocks.size() * 3 / 4 / 8; ++i) take(256 * kMiB);
    REQUIRE_AT_MOST(pool_attribute(kReserved, pool), most_used + most_used / 4 + kAllowance);
  });
}

}  // namespace
}  // namespace gpumem::test
