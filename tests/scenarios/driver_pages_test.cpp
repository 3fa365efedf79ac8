// The driver takes pages of the card for streams and for page tables. What gpumem adds to those
// must not show as a change in free memory, nor make a call fail or wait.
#include "tests/scenarios/footprint.h"

namespace gpumem::test {
namespace {

constexpr const char* kDriverPages = "GPUSIM_TRAITS=driver_pages";
constexpr int kStreamsInPage = 4;

// gpumem has to give the smaller block back while the stream is at work.
void allocate_beside_work(CUstream busy, CUdeviceptr word, size_t bytes) {
  if (sim != nullptr) sim->hold(busy);
  fill(word, 4, 1, busy, 300);
  const CUdeviceptr block = device_block(bytes);
  REQUIRE_EQ(cu.StreamQuery(busy), CUDA_ERROR_NOT_READY);
  if (sim != nullptr) {
    REQUIRE_EQ(sim->calls("cuMemFreeAsync"), 1);
    sim->release();
  }
  OK(cu.MemFree(block));
}

// For each number of streams that the driver's last page may have room for.
void with_busy_stream(const std::function<void(CUstream, CUdeviceptr)>& body) {
  for (int streams = 0; streams < kStreamsInPage; ++streams) {
    scenario({kDriverPages}, [&] {
      CUstream busy = new_stream();
      for (int i = 0; i < streams; ++i) new_stream();
      const CUdeviceptr word = device_block(kKiB);
      fill(word, 4, 1, busy);
      OK(cu.CtxSynchronize());
      body(busy, word);
    });
  }
}

TEST(DriverPages, GivingBackBesideWorkLeavesFreeMemoryAsItWas) {
  with_busy_stream([](CUstream busy, CUdeviceptr word) {
    const size_t before = free_bytes();
    for (int round = 0; round < 3; ++round) OK(cu.MemFree(device_block(400 * kMiB)));
    allocate_beside_work(busy, word, 500 * kMiB);
    REQUIRE_EQ(free_bytes(), before);
  });
}

TEST(DriverPages, GivingBackBesideWorkNeedsNoRoomOnTheCard) {
  with_busy_stream([](CUstream busy, CUdeviceptr word) {
    const CUdeviceptr freed = device_block(48 * kMiB);
    crowd_card_to(64 * kMiB);
    for (CUdeviceptr page = 0; cu.MemAlloc(&page, kDriverPage) == CUDA_SUCCESS;) continue;
    OK(cu.MemFree(freed));
    allocate_beside_work(busy, word, 20 * kMiB);
  });
}

TEST(DriverPages, TheSameStreamsTakeAPageAsWithoutThePool) {
  std::vector<std::string> pages;
  for (const char* pool : {"GPUMEM_USE_POOL=0", "GPUMEM_USE_POOL=1"}) {
    const Outcome outcome = scenario({kDriverPages, pool}, [] {
      const size_t before = free_bytes();
      for (int i = 0; i < 2 * kStreamsInPage; ++i) {
        new_stream();
        std::printf("%zu ", (before - free_bytes()) / kDriverPage);
      }
    });
    pages.push_back(outcome.output);
  }
  EXPECT_TRUE(pages[0].ends_with(" 2 ")) << pages[0];
  EXPECT_EQ(pages[1], pages[0]);
}

// At certain counts, driver 580 waits for the kernel as it makes a stream. The simulated one does
// not.
TEST(DriverPages, AtMostOneStreamFewerCanBeMadeBesideWork) {
  const Figures made = measure_both([](Meter& /*meter*/) {
    CUstream busy = new_stream();
    fill(device_block(kKiB), 4, 1, busy, 300);
    int64_t streams = 1;
    for (; streams < 64 && cu.StreamQuery(busy) == CUDA_ERROR_NOT_READY; ++streams) new_stream();
    if (sim != nullptr)
      REQUIRE_AT_MOST(sim->calls("cuStreamCreate") - sim->calls("cuStreamDestroy_v2"), streams + 1);
    return streams;
  });
  EXPECT_GE(made.pooled, made.plain - 1);
}

// The driver would drop the destroyed streams' pages if it had to refuse an allocation.
TEST(DriverPages, MakingRoomOnAFullCardLeavesFreeMemoryAsItWas) {
  for (const size_t bytes : {200 * kMiB, 512 * kKiB}) {
    scenario({kDriverPages}, [&] {
      std::vector<CUstream> streams(3 * kStreamsInPage);
      std::ranges::generate(streams, new_stream);
      for (CUstream stream : streams) OK(cu.StreamDestroy(stream));
      crowd_card_to(220 * kMiB);
      const size_t before = free_bytes();
      OK(cu.MemFree(device_block(48 * kMiB)));
      std::vector<CUdeviceptr> blocks(200 * kMiB / bytes);
      for (CUdeviceptr& block : blocks) block = device_block(bytes);
      for (const CUdeviceptr block : blocks) OK(cu.MemFree(block));
      REQUIRE_EQ(free_bytes(), before);
    });
  }
}

void reuse_pinned(size_t bytes) {
  for (int round = 0; round < 3; ++round) OK(cu.MemFreeHost(pinned_block(bytes)));
}

TEST(DriverPages, IdlePinnedMemoryLeavesFreeMemoryAsItWas) {
  scenario({kDriverPages}, [] {
    const size_t before = free_bytes();
    reuse_pinned(kGiB);
    REQUIRE_EQ(free_bytes(), before);
  });
}

TEST(DriverPages, IdlePinnedMemoryMakesWayForTheLastPageOfTheCard) {
  NEEDS_SIMULATOR();
  for (const bool beside_work : {false, true}) {
    scenario({kDriverPages}, [&] {
      const CUdeviceptr word = device_block(kKiB);
      const size_t free = free_bytes();
      reuse_pinned(kGiB);
      if (beside_work) slow_fill(word, 4, 1);
      device_block(free);
    });
  }
}

TEST(DriverPages, SmallBlockThatFitsInAPageCostsABusyFullCardNoIdleBlock) {
  NEEDS_SIMULATOR();
  scenario({kDriverPages}, [] {
    const CUdeviceptr word = device_block(kKiB);
    const CUdeviceptr freed = device_block(48 * kMiB);
    crowd_card_to(0);
    REQUIRE_EQ(free_bytes(), 0);
    OK(cu.MemFree(freed));
    slow_fill(word, 4, 1);
    device_block(kKiB);
    REQUIRE_EQ(sim->calls("cuMemFreeAsync"), 0);
    REQUIRE_EQ(device_block(48 * kMiB), freed);
  });
}

}  // namespace
}  // namespace gpumem::test
