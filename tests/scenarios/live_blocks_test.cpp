// A program that just fits still fits, and finds no leak that plain CUDA would not show.
#include <random>
#include <set>

#include "tests/scenarios/footprint.h"

namespace gpumem::test {
namespace {

FOR_EACH_SOURCE(LiveBlocks);

TEST_P(LiveBlocks, LargeOnesThatJustFitStillFit) {
  const Source source = GetParam();
  NEEDS(!source.is_pinned());
  scenario({}, [&] {
    size_t left = 3 * kGiB;
    crowd_card_to(left + kAllowance);
    std::mt19937 random(2);
    while (left > 0) {
      const size_t bytes = std::min(left, (20 + random() % 60) * kDriverPage);
      if (bytes + 10 * kMiB <= left) source.cycle(bytes + 10 * kMiB, 4);
      source.take(bytes);
      left -= bytes;
    }
  });
}

TEST_P(LiveBlocks, SmallOnesThatJustFitStillFit) {
  const Source source = GetParam();
  NEEDS(!source.is_pinned());
  for (const size_t to_a_page : {3, 5, 7, 15}) {
    scenario({}, [&] {
      trying(std::to_string(to_a_page) + " to a page");
      const size_t bytes = round_down(kDriverPage / to_a_page, 512);
      crowd_card_to(400 * kDriverPage + kAllowance);
      source.cycle(bytes, 4);
      for (size_t count = 0; count < 400 * to_a_page; ++count) source.take(bytes);
    });
  }
}

// Each page would be kept by one small live block if that were cut from an idle one.
TEST_P(LiveBlocks, FewSmallOnesDoNotKeepThePagesOfIdleOnes) {
  const Source source = GetParam();
  NEEDS(!source.is_pinned());
  scenario({}, [&] {
    crowd_card_to(400 * kMiB + kAllowance);
    std::vector<CUdeviceptr> blocks(800);
    source.cycle(512 * kKiB, 3, blocks.size());
    for (CUdeviceptr& block : blocks) block = source.take(512 * kKiB);
    std::shuffle(blocks.begin(), blocks.end(), std::mt19937(3));
    source.give(blocks);
    for (int count = 0; count < 100; ++count) source.take(512 * kKiB);
    source.take(350 * kMiB);
  });
}

// Each page has blocks of 1 MiB, 512 KiB and so on, down to two tiny ones.
TEST_P(LiveBlocks, TinyOnesAreNotTakenFromEveryIdlePage) {
  const Source source = GetParam();
  NEEDS(source.kind == Source::Kind::kDevice);
  for (const bool after_a_miss : {false, true}) {
    scenario({}, [&] {
      constexpr size_t kTiny = 16 * kKiB;
      for (int round = 0; round < 3; ++round) {
        std::vector<CUdeviceptr> blocks;
        for (int page = 0; page < 200; ++page) {
          for (size_t bytes = kMiB; bytes >= kTiny; bytes /= 2)
            blocks.push_back(source.take(bytes));
          blocks.push_back(source.take(kTiny));
        }
        source.give(blocks);
      }
      std::set<CUdeviceptr> pages;
      for (int count = 0; count < 400; ++count) {
        if (count == 30 && after_a_miss) source.take(kKiB);
        pages.insert(source.take(kTiny) / kDriverPage);
      }
      REQUIRE_AT_MOST(pages.size() * kDriverPage, 8 * kMiB + kAllowance);
    });
  }
}

// The driver would fill each buffer's page with the header, and pack the results elsewhere.
TEST_P(LiveBlocks, SmallOnesAreNotTakenFromGapsThatAMissWouldHaveFilled) {
  const Source source = GetParam();
  NEEDS(source.kind == Source::Kind::kDevice || source.is_pinned());
  scenario({}, [&] {
    constexpr int kCount = 120;
    std::set<CUdeviceptr> pages;
    for (int round = 0; round < 3; ++round) {
      std::vector<CUdeviceptr> blocks;
      for (int count = 0; count < kCount; ++count) {
        blocks.push_back(source.take(1920 * kKiB));
        blocks.push_back(source.take((round < 2 ? 120 : 128) * kKiB));
        if (round == 2) pages.insert(source.take(120 * kKiB) / kDriverPage);
      }
      source.give(blocks);
    }
    REQUIRE_AT_MOST(pages.size() * kDriverPage, 128 * kKiB * kCount + kAllowance);
  });
}

// Each pair fills a page, and would not if its first block were rounded up by a few KiB.
TEST_P(LiveBlocks, SmallOnesThatFillAPageTogetherStillDo) {
  const Source source = GetParam();
  NEEDS(source.kind == Source::Kind::kDevice);
  scenario({}, [&] {
    constexpr size_t kPairs = 300;
    source.cycle(512 * kKiB, 1);  // The first block seems to have outgrown this one.
    std::set<CUdeviceptr> pages;
    for (size_t pair = 0; pair < kPairs; ++pair) {
      for (const size_t bytes : {1000 * kKiB, 1048 * kKiB})
        pages.insert(source.take(bytes) / kDriverPage);
    }
    REQUIRE_AT_MOST(pages.size() * kDriverPage, kPairs * kDriverPage + kAllowance);
  });
}

// As the lists of an index do: a long one and a short one for each of many keys, doubling in turn.
TEST(GrowingLists, OnlyTheLongOnesGoBackToMakeRoom) {
  const Outcome outcome = scenario({}, [] {
    std::vector<CUdeviceptr> lists(2000);
    for (size_t bytes = 16 * kKiB; bytes <= 64 * kKiB; bytes *= 2) {
      for (size_t i = 0; i < lists.size(); ++i)
        OK(cu.MemFree(std::exchange(lists[i], device_block(i % 2 == 0 ? bytes : bytes / 32))));
    }
  });
  EXPECT_LE(outcome.number("/devices/0/driver/releases"), 2000);
}

TEST_P(LiveBlocks, FreeMemoryReturnsExactlyToItsEarlierValue) {
  const Source source = GetParam();
  for (const bool beside_a_live_block : {false, true}) {
    scenario({}, [&] {
      if (on_gpu()) source.cycle(kKiB, 1);  // The driver's own first use may take memory.
      if (beside_a_live_block) source.take(3000);
      const size_t before = free_bytes();
      for (const size_t bytes : {1, 1000, 100'000, 691'200, 1'048'577, 50'000'000}) {
        for (const int rounds : {1, 4}) {
          trying(std::to_string(bytes) + (beside_a_live_block ? " beside a live block" : ""));
          source.cycle(bytes, rounds, 5);
          REQUIRE_EQ(free_bytes(), before);
        }
      }
    });
  }
}

TEST_P(LiveBlocks, FreeMemoryHoldsStillWhileIdleBlocksGoBack) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  NEEDS(!source.is_pinned());
  scenario({"GPUMEM_IDLE_RELEASE=50ms"}, [&] {
    const size_t before = free_bytes();
    const uint64_t used = sim->used_bytes(0);
    source.cycle(4 * kMiB, 3, 10);
    sim->slow_down(source.kind == Source::Kind::kAsync ? "cuMemRelease" : "cuMemFree_v2", 2);
    while (sim->used_bytes(0) > used) REQUIRE_EQ(free_bytes(), before);
  });
}

TEST_P(LiveBlocks, OneThatLeaksShowsInFreeMemory) {
  const Source source = GetParam();
  NEEDS(!source.is_pinned());
  for (const size_t bytes : {kKiB, 50 * kMiB}) {
    scenario({}, [&] {
      source.cycle(bytes, 4);
      const size_t before = free_bytes();
      source.take(bytes);
      REQUIRE_AT_MOST(free_bytes(), before - bytes);
    });
  }
}

}  // namespace
}  // namespace gpumem::test
