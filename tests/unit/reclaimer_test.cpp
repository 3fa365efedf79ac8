// What each goal asks for, and how far each effort may go. A wait for held work would hang.
#include "core/reclaim/reclaimer.h"

#include "core/settings/parser.h"
#include "tests/unit/rig.h"

namespace gpumem::test {
namespace {

constexpr size_t kStockedBlock = 8 * kMiB;

// A Reclaimer with the registry that it walks, and no allocator.
struct Reclaiming {
  Reclaiming(Rig& with, Settings chosen) : rig(with), settings(std::move(chosen)) {}

  // Leaves that many idle blocks in the pool.
  void stock(Pool& into, size_t count = 2) {
    std::vector<Block*> blocks(count);
    for (Block*& block : blocks) block = rig.allocate(into, kStockedBlock);
    for (Block* block : blocks) rig.free(block);
  }

  // Returns what the device then holds.
  size_t reclaim(const Goal& goal, Effort effort) {
    reclaimer.reclaim(context.device, goal, effort);
    registry.check_invariants();
    return context.device.held;
  }

  Rig& rig;
  const Settings settings;
  Registry registry{settings, rig.ordering, [](Context&) {}};
  Reclaimer reclaimer{rig.ordering, registry};
  Context& context = *registry.context(rig.context);
  Pool& pool = *context.malloc_pool;
};

void with_reclaimer(const Settings& settings, const std::function<void(Rig&, Reclaiming&)>& body) {
  with_rig([&](Rig& rig) { body(rig, *std::make_unique<Reclaiming>(rig, settings)); });
}

Settings parsed(const char* variable) {
  const std::array<const char*, 2> environment{variable, nullptr};
  return parse_settings(environment.data()).settings;
}

class ReclaimerOfEachBackend : public testing::TestWithParam<const char*> {};

TEST_P(ReclaimerOfEachBackend, IdleContextGivesAllBackButItsLiveBlocks) {
  with_reclaimer(parsed(GetParam()), [](Rig& rig, Reclaiming& parts) {
    Block* live = rig.allocate(parts.pool, 32 * kMiB);
    for (const Effort effort : {Effort::kIfIdle, Effort::kPastWork, Effort::kWait}) {
      parts.stock(parts.pool);
      EXPECT_EQ(parts.reclaim({}, effort), live->size);
      EXPECT_EQ(rig.used_bytes(), live->size);
    }
    rig.use(*live, rig.stream);
  });
}

TEST_P(ReclaimerOfEachBackend, NoEffortButTheLastWaitsForWork) {
  with_reclaimer(parsed(GetParam()), [](Rig& rig, Reclaiming& parts) {
    parts.stock(parts.pool);
    parts.stock(parts.context.pinned_caches[0]);
    rig.sim->hold(rig.stream);
    for (const Effort effort : {Effort::kQuick, Effort::kIfIdle, Effort::kPastWork}) {
      parts.reclaim({}, effort);
      parts.reclaimer.reclaim(parts.registry.pinned, {}, effort);
    }
    parts.reclaimer.after_wait(parts.context.device);
    EXPECT_GT(rig.sim->unfinished_work(), 0);
    EXPECT_EQ(parts.registry.pinned.held, 2 * kStockedBlock);
    rig.sim->release();
    EXPECT_EQ(parts.reclaim({}, Effort::kWait), 0);
    parts.reclaimer.reclaim(parts.registry.pinned, {}, Effort::kWait);
    EXPECT_EQ(parts.registry.pinned.held, 0);
  });
}

TEST_P(ReclaimerOfEachBackend, OpenCaptureSurvives) {
  with_reclaimer(parsed(GetParam()), [](Rig& rig, Reclaiming& parts) {
    parts.stock(parts.pool);
    rig.while_capturing([&] {
      for (const Effort effort : {Effort::kQuick, Effort::kIfIdle, Effort::kPastWork})
        parts.reclaim({}, effort);
    });
    EXPECT_EQ(parts.reclaim({}, Effort::kIfIdle), 0);
  });
}

TEST_P(ReclaimerOfEachBackend, PendingBlockGoesOnlyOnceItsFenceIsComplete) {
  with_reclaimer(parsed(GetParam()), [](Rig& rig, Reclaiming& parts) {
    Block* block = rig.allocate(parts.pool, kStockedBlock);
    rig.sim->hold(rig.stream);
    rig.use(*block, rig.stream);
    Stamp stamp = 0;
    OK(parts.context.record(Timeline::Use::kAwaited, stamp));
    parts.context.device.pending.push(Rig::claim(block), {&parts.context.timeline(), stamp});
    EXPECT_GE(parts.reclaim({}, Effort::kPastWork), kStockedBlock);
    rig.sim->release();
    EXPECT_EQ(parts.reclaim({}, Effort::kWait), 0);
  });
}

TEST_P(ReclaimerOfEachBackend, BoundAndLimitAreRestoredWithoutEmptyingThePool) {
  for (const auto amount : {Goal::Amount::kOverBound, Goal::Amount::kRoomFor}) {
    Settings settings = parsed(GetParam());
    (amount == Goal::Amount::kOverBound ? settings.max_cached : settings.limit) = {64 * kMiB, {}};
    with_reclaimer(settings, [&](Rig&, Reclaiming& parts) {
      parts.stock(parts.pool, 16);
      const size_t held = parts.reclaim({amount}, Effort::kIfIdle);
      EXPECT_LE(held, 64 * kMiB);
      EXPECT_GT(held, 0);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, ReclaimerOfEachBackend,
                         testing::Values("GPUMEM_USE_POOL=1", "GPUMEM_USE_VMM=1",
                                         "GPUMEM_USE_ASYNC=1"));

TEST(Reclaimer, BusyContextsCacheGoesOnlyPastItsWork) {
  with_reclaimer({}, [](Rig& rig, Reclaiming& parts) {
    parts.stock(parts.pool);
    EXPECT_EQ(parts.reclaim({}, Effort::kQuick), 2 * kStockedBlock);
    rig.sim->hold(rig.stream);
    EXPECT_EQ(parts.reclaim({}, Effort::kIfIdle), 2 * kStockedBlock);
    EXPECT_EQ(parts.reclaim({}, Effort::kPastWork), 0);
    EXPECT_EQ(rig.used_bytes(), 0);
  });
}

TEST(Reclaimer, WhatABusyContextKeptGoesAtItsNextFree) {
  with_reclaimer({}, [](Rig& rig, Reclaiming& parts) {
    parts.stock(parts.pool);
    rig.sim->hold(rig.stream);
    EXPECT_EQ(parts.reclaim({Goal::Amount::kUnwanted}, Effort::kIfIdle), 2 * kStockedBlock);
    rig.sim->release();
    OK(parts.context.wait());
    parts.reclaimer.after_free(parts.context.device, parts.context);
    EXPECT_EQ(rig.used_bytes(), 0);
  });
}

TEST(Reclaimer, GoalSparesYoungerBlocksAndOtherContexts) {
  with_reclaimer({}, [](Rig& rig, Reclaiming& parts) {
    Block* young = rig.allocate(parts.pool, 2 * kMiB);
    parts.stock(parts.pool);
    const Stamp stamp = fence_clock.advance();
    rig.free(young);
    EXPECT_EQ(parts.reclaim({Goal::Amount::kAll, stamp}, Effort::kWait), 2 * kMiB);
    Context* other = parts.registry.context(rig.new_context());
    parts.stock(*other->malloc_pool);
    EXPECT_EQ(parts.reclaim({Goal::Amount::kAll, kEndOfTime, other}, Effort::kWait), 2 * kMiB);
  });
}

TEST(Reclaimer, ContextThatMayBeEndingIsLeftAlone) {
  with_reclaimer({}, [](Rig&, Reclaiming& parts) {
    parts.stock(parts.pool);
    parts.context.suspend();
    EXPECT_EQ(parts.reclaim({}, Effort::kWait), 2 * kStockedBlock);
    parts.context.resume();
    EXPECT_EQ(parts.reclaim({}, Effort::kWait), 0);
  });
}

}  // namespace
}  // namespace gpumem::test
