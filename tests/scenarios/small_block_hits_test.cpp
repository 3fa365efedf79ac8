// What keeps small blocks packed must not cost hits where nothing is spreading.
#include <random>

#include "tests/scenarios/footprint.h"

namespace gpumem::test {
namespace {

using SmallBlockHits = EachSource;
INSTANTIATE_TEST_SUITE_P(, SmallBlockHits, testing::Values(kDeviceSource, kPinnedSource),
                         testing::PrintToStringParamName());

TEST_P(SmallBlockHits, TemporariesOfChangingSizeHitBesideBlocksThatStay) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  scenario({}, [&] {
    for (int count = 0; count < 80; ++count) source.take(kMiB);
    // Each of these seems to have outgrown an idle block, and so is rounded up.
    source.cycle(9 * kKiB, 1);
    for (int count = 0; count < 16; ++count) source.take(10 * kKiB);
    const uint64_t before = driver_allocations();
    std::mt19937 random(1);
    for (int round = 0; round < 300; ++round) {
      const size_t bytes = 100 * kKiB + random() % (800 * kKiB);
      source.give({source.take(bytes), source.take(bytes / 2), source.take(bytes / 8)});
    }
    REQUIRE_AT_MOST(driver_allocations() - before, 20);
  });
}

TEST_P(SmallBlockHits, TilesOfEachFrameHitThoughItKeepsSomeResults) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  scenario({}, [&] {
    constexpr size_t kTile = 512 * kKiB;
    constexpr int kResults = 100;
    source.cycle(kTile, 3, 120);
    const uint64_t before = driver_allocations();
    for (int count = 1; count <= kResults; ++count) {
      const CUdeviceptr scratch = source.take(kTile);
      source.take(256);
      source.give({scratch});
      if (count % 10 == 0) source.cycle(kTile, 1, 120);
    }
    REQUIRE_AT_MOST(driver_allocations() - before, kResults + 10);
  });
}

TEST_P(SmallBlockHits, BufferTakenBesideRunningWorkHitsAfterAClearingCouldNotRun) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  scenario({}, [&] {
    CUstream stream = new_stream();
    const auto use_beside_work = [&](size_t bytes) {
      sim->hold(stream);
      const CUdeviceptr block = source.take(bytes);
      sim->release();
      source.give({block});
    };
    std::vector<CUdeviceptr> freed_first;
    std::vector<CUdeviceptr> freed_last;
    for (int count = 0; count < 72; ++count)
      (count % 4 == 0 ? freed_last : freed_first).push_back(source.take(512 * kKiB));
    source.give(freed_first);
    use_beside_work(4 * kKiB);
    source.give(freed_last);
    const uint64_t before = driver_allocations();
    for (int round = 0; round < 100; ++round) use_beside_work(kMiB);
    REQUIRE_AT_MOST(driver_allocations() - before, 10);
  });
}

}  // namespace
}  // namespace gpumem::test
