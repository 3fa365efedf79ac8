#include <gtest/gtest.h>

#include <map>
#include <random>

#include "core/blocks/free_ranges.h"
#include "core/blocks/usage_counter.h"
#include "core/pools/size_classes.h"

namespace gpumem::test {
namespace {

constexpr Address kBase = kTiB;

TEST(SizeBins, BinsRiseWithSizeUpToTheLimit) {
  unsigned last = 0;
  for (size_t size = kAlignment; size < SizeBins::kSizeLimit;
       size = round_up(size + size / 50, kAlignment)) {
    const unsigned bin = SizeBins::bin_of(size);
    ASSERT_TRUE(bin == last || bin == last + 1) << size;
    last = bin;
  }
  EXPECT_EQ(last, SizeBins::kBins - 1);
}

TEST(SizeClasses, FitTheRequestAndWasteAtMostAnEighth) {
  for (size_t bytes = 1; bytes < kTiB; bytes += bytes / 7 + 1) {
    ASSERT_GE(footprint(bytes), bytes);
    ASSERT_LE(size_class(bytes) - footprint(bytes), footprint(bytes) / 8);
    ASSERT_EQ(footprint(size_class(bytes)), size_class(bytes));
  }
}

TEST(FreeRanges, RandomUseNeverOverlapsAndCoalescesBackToOneRange) {
  for (unsigned seed = 0; seed < 5; ++seed) {
    std::mt19937 random(seed);
    FreeRanges ranges;
    ranges.insert({kBase, kBase + kGiB}, 0);
    std::map<Address, Block*> live;
    for (int step = 0; step < 20'000; ++step) {
      const auto victim = live.lower_bound(kBase + random() % kGiB);
      if (victim != live.end() && random() % 2 == 0) {
        ranges.insert(live.extract(victim).mapped());
      } else if (Block* block = ranges.take(kAlignment << (random() % 14))) {
        const auto next = live.lower_bound(block->address);
        ASSERT_LE(block->end(), next == live.end() ? kBase + kGiB : next->first);
        ASSERT_GE(block->address, next == live.begin() ? kBase : std::prev(next)->second->end());
        live[block->address] = block;
      }
    }
    for (const auto& [address, block] : live) ranges.insert(block);
    EXPECT_EQ(ranges.list(0, kEndOfTime).size(), 1);
    EXPECT_EQ(ranges.bytes(), kGiB);
  }
}

TEST(FreeRanges, CoalescedRangeTakesTheLaterStamp) {
  FreeRanges ranges;
  ranges.insert({kBase, kBase + kMiB}, 9);
  ranges.insert({kBase + kMiB, kBase + 2 * kMiB}, 3);
  EXPECT_EQ(ranges.starting_at(kBase)->stamp, 9);
  EXPECT_EQ(ranges.starting_at(kBase)->size, 2 * kMiB);
}

TEST(FreeRanges, LargeOldRangeStaysApartUntilJoined) {
  FreeRanges ranges;
  ranges.insert({kBase, kBase + kGiB}, 1);
  ranges.insert({kBase + kGiB, kBase + kGiB + kMiB}, 9, 5);
  ranges.join(8);
  EXPECT_EQ(ranges.starting_at(kBase)->size, kGiB);
  ranges.join(9);
  EXPECT_EQ(ranges.starting_at(kBase)->size, kGiB + kMiB);
}

TEST(UsageCounter, PeakIsExactAlthoughStreamsKeepSlack) {
  UsageCounter counter;
  SpinLock<Rank::kFreeLists> lock;
  UsageCounter::Gauge pool;
  UsageCounter::Slack slack{&lock, &pool};
  counter.charge(100, &pool);
  slack.bytes = 100;
  slack.listed = true;
  counter.list(&slack);
  counter.charge(60, nullptr);
  EXPECT_EQ(counter.peak(), 100);
  EXPECT_EQ(slack.bytes, 0);
  counter.charge(70, &pool);
  EXPECT_EQ(counter.total().peak, 130);
  EXPECT_EQ(counter.of(pool).live, 70);
}

}  // namespace
}  // namespace gpumem::test
