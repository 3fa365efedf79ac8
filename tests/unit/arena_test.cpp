#include "core/pools/arena/arena.h"

#include <random>

#include "tests/unit/rig.h"

namespace gpumem::test {
namespace {

// A stream with its heap, and the two calls that a program makes on it.
struct HeapUser {
  HeapUser(Rig& with, Arena& arena) : rig(with), fences(with.fences), heap(arena.heap_of(fences)) {}

  Block* allocate(size_t bytes) const {
    Block* block = rig.allocate(heap, bytes, stream);
    rig.use(*block, stream);
    return block;
  }
  void free(const Block* block) const { REQUIRE(heap.free(block->address, stream)); }

  Rig& rig;
  Stream fences;
  StreamHeap& heap;
  CUstream stream = rig.new_stream();
};

void with_arena(const std::function<void(Rig&, Arena&, HeapUser&, HeapUser&)>& body) {
  with_rig([&](Rig& rig) {
    Arena arena(rig.device, rig.table, rig.ordering.skipped_waits);
    HeapUser first(rig, arena);
    HeapUser second(rig, arena);
    body(rig, arena, first, second);
    arena.check_invariants();
  });
}

constexpr size_t kMostOfTheCard = kCardBytes / 4 * 3;

TEST(Arena, StreamReusesWhatItFreedAtOnceWithNoDriverCall) {
  with_arena([](Rig& rig, Arena& arena, HeapUser& user, HeapUser&) {
    rig.sim->hold(user.stream);
    user.free(user.allocate(kKiB));
    const uint64_t calls = rig.sim->calls(nullptr);
    const Address address = user.heap.allocate(kKiB);
    EXPECT_TRUE(arena.contains(address));
    EXPECT_TRUE(user.heap.free(address, user.stream));
    EXPECT_FALSE(user.heap.free(address, user.stream));
    EXPECT_EQ(rig.sim->calls(nullptr), calls);
  });
}

TEST(Arena, FreedNeighboursCoalesce) {
  with_arena([](Rig&, Arena& arena, HeapUser& user, HeapUser&) {
    user.free(user.allocate(8 * kMiB));
    const size_t held = arena.held_bytes();
    std::vector<Block*> pieces(64);
    for (Block*& piece : pieces) piece = user.allocate(128 * kKiB);
    for (const Block* piece : pieces) user.free(piece);
    user.allocate(8 * kMiB);
    EXPECT_EQ(arena.held_bytes(), held);
  });
}

TEST(Arena, AnotherStreamGetsFreedBytesOnlyOnceTheirWorkIsComplete) {
  with_arena([](Rig& rig, Arena&, HeapUser& first, HeapUser& second) {
    rig.sim->hold(first.stream);
    first.free(first.allocate(kMostOfTheCard));
    Block* block = nullptr;
    EXPECT_EQ(rig.try_allocate(second.heap, kMostOfTheCard, block, second.stream),
              CUDA_ERROR_OUT_OF_MEMORY);
    rig.sim->release();
    rig.sim->step();
    second.allocate(kMostOfTheCard);
  });
}

TEST(Arena, RetryBorrowsFromABusyStreamByWaitingBehindIt) {
  with_arena([](Rig& rig, Arena&, HeapUser& first, HeapUser& second) {
    rig.sim->hold(first.stream);
    first.free(first.allocate(kMostOfTheCard));
    Block* block = nullptr;
    ASSERT_EQ(rig.try_allocate(second.heap, kMostOfTheCard, block, second.stream, true),
              CUDA_SUCCESS);
    rig.use(*block, second.stream);
    rig.sim->step();
    EXPECT_EQ(rig.cu.StreamQuery(second.stream), CUDA_ERROR_NOT_READY);
  });
}

TEST(Arena, BytesStayMappedWhileWorkMayUseThem) {
  with_arena([](Rig& rig, Arena& arena, HeapUser& user, HeapUser&) {
    rig.sim->hold(user.stream);
    user.free(user.allocate(8 * kMiB));
    rig.drain(arena);
    EXPECT_GE(rig.used_bytes(), 8 * kMiB);
    rig.sim->release();
    rig.sim->step();
    rig.drain(arena);
    EXPECT_EQ(rig.used_bytes(), 0);
  });
}

TEST(Arena, TrimNeverGoesBelowWhatIsToBeKept) {
  with_arena([](Rig& rig, Arena& arena, HeapUser& user, HeapUser&) {
    user.free(user.allocate(128 * kMiB));
    rig.sim->step();
    for (const size_t keep : {100 * kMiB, 33 * kMiB, size_t{1}, size_t{0}}) {
      arena.trim_to(keep);
      EXPECT_GE(arena.held_bytes(), keep);
      EXPECT_LT(arena.held_bytes(), keep + Chunks::kLargest);
    }
  });
}

// No stream is ever waited for, so the driver sees any range that changes streams too early.
TEST(Arena, RandomStepsOnTwoStreamsLoseNoByteAndRaceOnNone) {
  for (unsigned seed = 1; seed <= 3; ++seed) {
    with_arena([&](Rig& rig, Arena& arena, HeapUser& first, HeapUser& second) {
      std::mt19937 random(seed);
      std::array<Block*, 12> slots{};
      size_t live_bytes = 0;
      for (int step = 0; step < 600; ++step) {
        const size_t slot = random() % slots.size();
        const HeapUser& user = slot % 2 == 0 ? first : second;
        if (slots[slot] == nullptr) {
          slots[slot] = user.allocate(1 + random() % (kKiB << (random() % 14)));
          live_bytes += slots[slot]->size;
        } else {
          live_bytes -= slots[slot]->size;
          user.free(std::exchange(slots[slot], nullptr));
        }
        if (random() % 16 == 0) rig.sim->step();
        if (random() % 32 == 0) rig.drain(arena);
        arena.check_invariants();
        ASSERT_EQ(live_bytes + arena.free_bytes(), rig.used_bytes()) << seed << " " << step;
      }
    });
  }
}

}  // namespace
}  // namespace gpumem::test
