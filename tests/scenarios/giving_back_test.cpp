// Giving memory back holds up neither the program nor its neighbours.
#include <future>

#include "tests/scenarios/footprint.h"
#include "tests/scenarios/neighbour.h"

namespace gpumem::test {
namespace {

FOR_EACH_SOURCE(GivingBack);

// Each release is slowed down, so that a slice is one block. A frame may overlap with many slices
// on a busy machine, but not with most of them.
TEST_P(GivingBack, NoFrameWaitsForAllThatASetUpPhaseLeft) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  scenario({"GPUMEM_IDLE_RELEASE=200ms"}, [&] {
    constexpr size_t kBlocks = 200;
    const char* release = source.is_pinned()                     ? "cuMemFreeHost"
                          : source.kind == Source::Kind::kDevice ? "cuMemFree_v2"
                                                                 : "cuMemUnmap";
    Meter meter(cu);
    source.cycle(8 * kMiB, 4, kBlocks);
    REQUIRE(source.held(meter) > int64_t{kGiB});
    sim->slow_down(release, 2);
    REQUIRE(eventually([&] {
      const uint64_t before = sim->calls(release);
      const CUdeviceptr frame = source.take(100 * kKiB);
      fill(frame, 100 * kKiB, 1);
      source.give({frame});
      REQUIRE_AT_MOST(sim->calls(release) - before, kBlocks / 3);
      return source.held(meter) <= int64_t{kAllowance};
    }));
  });
}

TEST_P(GivingBack, NoSmallAllocationWaitsForAllTheBlocksInItsWay) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  NEEDS(source.kind == Source::Kind::kDevice || source.is_pinned());
  scenario({}, [&] {
    constexpr size_t kBytes = 256 * kKiB;
    const char* release = source.is_pinned() ? "cuMemFreeHost" : "cuMemFree_v2";
    std::vector<CUdeviceptr> blocks(800);
    source.cycle(kBytes, 3, blocks.size());
    for (CUdeviceptr& block : blocks) block = source.take(kBytes);
    // One stays live in each of the first 32 pages.
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (i >= 256 || i % 8 != 0) source.give({blocks[i]});
    }
    const uint64_t at_first = sim->calls(release);
    sim->slow_down(release, 1);
    for (int count = 0; count < 10; ++count) {
      const uint64_t before = sim->calls(release);
      source.take(2 * kBytes);
      REQUIRE_AT_MOST(sim->calls(release) - before, blocks.size() / 6);
    }
    REQUIRE(sim->calls(release) > at_first);
    sim->slow_down(release, 0);
  });
}

TEST(GivingBackSmallBlocks, NoAllocationWaitsForAllThatWereFreedSinceTheLast) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    const auto take_many = [](size_t count, size_t bytes) {
      std::vector<CUdeviceptr> most;  // One in each page stays live.
      for (size_t i = 0; i < count; ++i) {
        const CUdeviceptr block = device_block(bytes);
        if (block % kDriverPage != 0) most.push_back(block);
      }
      return most;
    };
    const std::vector<CUdeviceptr> lists = take_many(400, 64 * kKiB);
    kDeviceSource.give(take_many(120, 256 * kKiB));
    sim->slow_down("cuMemFree_v2", 1);
    device_block(kDriverPage - kKiB);  // It begins a clearing, and takes a new page.
    kDeviceSource.give(lists);
    const uint64_t before = sim->calls("cuMemFree_v2");
    device_block(kMiB);
    REQUIRE_AT_MOST(sim->calls("cuMemFree_v2") - before, lists.size() / 6);
    sim->slow_down("cuMemFree_v2", 0);
  });
}

TEST_P(GivingBack, MakingRoomWaitsForNoWorkThatEveryStreamIsBehind) {
  NEEDS_SIMULATOR();
  NEEDS(!GetParam().is_pinned());
  scenario({}, [] {
    kDeviceSource.cycle(kGiB / 2, 3);
    CUstream stream = new_stream();
    CUevent event = new_event();
    sim->hold(stream);
    OK(cu.EventRecord(event, stream));
    OK(cu.CtxWaitEvent(current_context(), event));
    GetParam().take(kGiB);
    sim->release();
    // What could not go back then still does, when it is needed.
    device_block(2 * kGiB + 900 * kMiB);
  });
}

TEST(GivingBackOnAStream, ItsDestructionStillReturnsAFault) {
  scenario({}, [] {
    CUstream stream = new_stream();
    OK(cu.MemFreeAsync(device_block(200 * kMiB), stream));
    fault(stream);
    REQUIRE_EQ(cu.StreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    REQUIRE_EQ(cu.StreamDestroy(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
  });
}

// Runs `body` beside a process that has earned a cache of 1 GiB, on a card with 1 GiB free.
void beside_a_cache(const Source& source, bool is_busy, const Body& body) {
  bare_scenario({"GPUMEM_IDLE_RELEASE=off"}, [&] {
    load_shared_card();
    const Neighbour holder([&] {
      source.cycle(64 * kMiB, 4, 16);
      if (is_busy) keep_busy(new_stream());
    });
    holder.await();
    holder.take_turn();
    use_device();
    device_block(free_bytes() - kGiB);
    body();
  });
}

TEST_P(GivingBack, NeighbourThatCannotHelpKeepsItsCache) {
  NEEDS_SIMULATOR();
  NEEDS(!GetParam().is_pinned());
  for (const bool is_busy : {false, true}) {
    beside_a_cache(GetParam(), is_busy, [] {
      const uint64_t before = sim->used_bytes(0);
      CUdeviceptr block = 0;
      for (int tries = 0; tries < 3; ++tries)
        REQUIRE_EQ(cu.MemAlloc(&block, 3 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
      REQUIRE_EQ(sim->used_bytes(0), before);
    });
  }
}

TEST_P(GivingBack, NeighbourGivesAboutWhatIsNeeded) {
  NEEDS_SIMULATOR();
  NEEDS(!GetParam().is_pinned());
  beside_a_cache(GetParam(), false, [] {
    device_block(kGiB + 200 * kMiB);
    REQUIRE_AT_MOST(free_bytes(), 256 * kMiB);
  });
}

// To give a block back, it would have to hold up its launches and poll until its work had ended.
TEST(GivingBackToANeighbour, BusyProcessThatCannotHelpDoesNotWaitForItsWork) {
  NEEDS_SIMULATOR();
  bare_scenario({"GPUMEM_IDLE_RELEASE=off"}, [] {
    load_shared_card();
    const Neighbour retrying([] {
      CUdeviceptr block = 0;
      REQUIRE_EQ(cu.MemAlloc(&block, free_bytes() + kGiB), CUDA_ERROR_OUT_OF_MEMORY);
    });
    retrying.await();
    use_device();
    device_block(2 * kGiB);
    kDeviceSource.cycle(100 * kMiB, 4);
    keep_busy(new_stream());
    const uint64_t before = sim->calls(nullptr);
    retrying.take_turn();
    REQUIRE_AT_MOST(sim->calls(nullptr) - before, 20);
  });
}

TEST(GivingBackToANeighbour, QueryOfFreeMemoryDoesNotWaitForThat) {
  NEEDS_SIMULATOR();
  bare_scenario({"GPUMEM_IDLE_RELEASE=off"}, [] {
    load_shared_card();
    const Neighbour asking([] {
      CUdeviceptr block = 0;
      REQUIRE_EQ(cu.MemAlloc(&block, free_bytes() + 8 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
    });
    asking.await();
    use_device();
    CUstream stream = new_stream();
    const CUdeviceptr block = async_block(32 * kMiB, stream);
    keep_busy(stream);
    OK(cu.MemFreeAsync(block, stream));
    auto turn = std::async(std::launch::async, [&] { asking.take_turn(); });
    const uint64_t before = sim->calls("cuMemGetInfo_v2");
    uint64_t queries = 0;
    for (; turn.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready; ++queries)
      free_bytes();
    // A query that meets one of the background thread's slices asks the driver until that ends.
    REQUIRE_AT_MOST(sim->calls("cuMemGetInfo_v2") - before, 2 * queries + 5000);
  });
}

}  // namespace
}  // namespace gpumem::test
