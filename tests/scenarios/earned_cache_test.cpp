// What a program reuses is kept, unless it is a framework's own pool.
#include "tests/programs/allocating_library.h"
#include "tests/scenarios/footprint.h"

namespace gpumem::test {
namespace {

FOR_EACH_SOURCE(EarnedCache);

TEST_P(EarnedCache, WorkspaceThatIsReusedIsKeptHoweverLarge) {
  const Source source = GetParam();
  scenario({"GPUSIM_MEMORY=" + std::to_string(16 * kGiB)}, [&] {
    const size_t bytes = source.is_pinned() ? kGiB : std::min(12 * kGiB, free_bytes() / 5 * 4);
    Meter meter(cu);
    source.cycle(bytes, 3);
    REQUIRE(source.held(meter) >= int64_t(bytes));
    if (on_gpu()) return;
    const uint64_t before = driver_allocations();
    source.cycle(bytes, 20);
    REQUIRE_EQ(driver_allocations(), before);
  });
}

TEST_P(EarnedCache, SetUpPhaseOfAFewRoundsGains) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  scenario({}, [&] {
    const auto round = [&] {
      const uint64_t before = driver_allocations();
      std::vector<CUdeviceptr> blocks;
      for (size_t bytes = 100 * kKiB; bytes < 300 * kMiB; bytes *= 2)
        blocks.push_back(source.take(bytes));
      source.give(blocks);
      return driver_allocations() - before;
    };
    round();
    round();
    REQUIRE_EQ(round(), 0);
  });
}

TEST_P(EarnedCache, TemporariesWithinTheAllowanceAreKeptFromTheStart) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  scenario({}, [&] {
    source.cycle(4 * kMiB, 1, 8);
    const uint64_t before = driver_allocations();
    source.cycle(4 * kMiB, 5, 8);
    REQUIRE_EQ(driver_allocations(), before);
  });
}

TEST_P(EarnedCache, ReuseOfOneSizeEarnsNothingForAnother) {
  const Source source = GetParam();
  scenario({}, [&] {
    Meter meter(cu);
    source.cycle(100 * kMiB, 20);
    source.cycle(700 * kMiB, 1);
    REQUIRE_AT_MOST(source.held(meter), 100 * kMiB + kAllowance);
  });
}

TEST_P(EarnedCache, WorkspacesOfNearlyOneSizeAreBothReused) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  NEEDS(!source.is_pinned());
  scenario({}, [&] {
    uint64_t before = 0;
    for (int round = 0; round < 8; ++round) {
      if (round == 3) before = driver_allocations();
      const CUdeviceptr smaller = source.take(1024 * kMiB);
      source.give({smaller, source.take(1060 * kMiB)});
    }
    REQUIRE_EQ(driver_allocations(), before);
  });
}

TEST_P(EarnedCache, WorkspaceIsEarnedAcrossHousekeepingInAnOldProcess) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  scenario({"GPUMEM_IDLE_RELEASE=500ms"}, [&] {
    Meter meter(cu);
    std::this_thread::sleep_for(std::chrono::milliseconds(550));
    REQUIRE(eventually([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(60));
      source.cycle(300 * kMiB, 1);
      return source.held(meter) >= int64_t{300 * kMiB};
    }));
  });
}

TEST(EarnedCacheAtItsBound, LoopOverMoreThanFitsKeepsItsLargestBlock) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({}, [] {
    for (int round = 0; round < 100; ++round) {
      for (const size_t mebibytes : {1000, 200, 150}) kDeviceSource.cycle(mebibytes * kMiB, 1);
    }
  });
  EXPECT_GT(outcome.number("/devices/0/hits"), 50);
}

TEST(EarnedCacheAtItsBound, WhatIsEarnedIsNeverMoreThanWasHeld) {
  scenario({}, [] {
    Meter meter(cu);
    for (int round = 0; round < 12; ++round) {
      kAsyncSource.cycle(200 * kMiB, 1);
      kDeviceSource.cycle(200 * kMiB, 1);
    }
    kAsyncSource.cycle(2 * kGiB, 1);
    REQUIRE_AT_MOST(meter.card(), 400 * kMiB + kAllowance);
  });
}

const AllocatingLibrary& open_allocating_library(const std::string& name) {
  void* library = dlopen(built("tests/programs/" + name).c_str(), RTLD_NOW);
  REQUIRE(library != nullptr);
  return *static_cast<const AllocatingLibrary*>(dlsym(library, "allocating_library"));
}

// Fills a pool and empties it again, and returns the most that stayed on the card after a round.
int64_t held_after_emptying(const std::string& name, bool through_runtime, size_t segment) {
  const AllocatingLibrary& pool = open_allocating_library(name);
  const AllocatingLibrary* runtime =
      through_runtime ? &open_allocating_library("stand_in/libcudart.so") : nullptr;
  Meter meter(cu);
  int64_t most = 0;
  std::vector<CUdeviceptr> segments(600 * kMiB / segment);
  for (int round = 0; round < 6; ++round) {
    for (CUdeviceptr& each : segments) OK(pool.allocate(runtime, cu.MemAlloc, &each, segment));
    for (const CUdeviceptr each : segments) OK(pool.free(runtime, cu.MemFree, each));
    most = std::max(most, meter.card());
  }
  return most;
}

TEST(FrameworkPool, GivesItsMemoryUpEachTimeThatItIsEmptied) {
  for (const bool through_runtime : {false, true}) {
    for (const size_t segment : {2 * kMiB, 20 * kMiB, 300 * kMiB}) {
      scenario({}, [&] {
        trying(std::to_string(segment) + (through_runtime ? " bytes through cudart" : " bytes"));
        REQUIRE_AT_MOST(held_after_emptying("libc10_cuda.so", through_runtime, segment),
                        kAllowance);
      });
    }
  }
}

TEST(FrameworkPool, GivesUpBlocksThatOtherCallersHadEarned) {
  scenario({}, [] {
    held_after_emptying("libc10_cuda.so", true, 300 * kMiB);
    Meter meter(cu);
    kDeviceSource.cycle(20 * kMiB, 4, 30);
    held_after_emptying("libc10_cuda.so", true, 20 * kMiB);
    REQUIRE_AT_MOST(meter.card(), kAllowance);
  });
}

TEST(FrameworkPool, ThatIsSwitchedOffEarnsACache) {
  scenario({"PYTORCH_NO_CUDA_MEMORY_CACHING=1"}, [] {
    REQUIRE(held_after_emptying("libc10_cuda.so", true, 20 * kMiB) >= int64_t{600 * kMiB});
  });
}

TEST(FrameworkPool, DoesNotStopOtherCallersFromEarningACache) {
  scenario({}, [] {
    held_after_emptying("libc10_cuda.so", true, 20 * kMiB);
    REQUIRE(held_after_emptying("stand_in/libcudart.so", false, 100 * kMiB) >= int64_t{500 * kMiB});
  });
}

}  // namespace
}  // namespace gpumem::test
