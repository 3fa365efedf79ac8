// A cuDevicePrimaryCtxRelease that is not the last disturbs nobody.
#include <atomic>

#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

void retain_primary(int times) {
  CUcontext context = nullptr;
  for (int count = 0; count < times; ++count) OK(cu.DevicePrimaryCtxRetain(&context, 0));
}

// Runs `body` with references to spare: in the first context, in one after a reset with references
// from before it, and there again with references of its own.
void with_spare_references(int count, const Body& body) {
  trying("before a reset");
  retain_primary(2 * count);
  body();
  trying("references from before a reset");
  OK(cu.DevicePrimaryCtxReset(0));
  use_device();
  body();
  trying("references from after a reset");
  retain_primary(count);
  body();
}

TEST_P(Everywhere, ThreadsAllocateAndFreeBesideReleasesThatAreNotTheLast) {
  const Outcome outcome = run([] {
    constexpr int kReleases = 300;
    with_spare_references(kReleases, [] {
      std::atomic<bool> done{false};
      std::atomic<int> rounds{0};
      const auto work = [&](CUstream stream) {
        const std::vector<BlockKind> all = every_kind(stream);
        while (!done) {
          for (const BlockKind& kind : all) {
            const CUdeviceptr block = kind.make();
            OK(cu.StreamSynchronize(stream));
            OK(kind.free(block));
          }
          ++rounds;
        }
        OK(cu.StreamSynchronize(stream));
      };
      std::array threads{start_thread([&] { work(new_stream()); }),
                         start_thread([&] { work(CU_STREAM_PER_THREAD); })};
      REQUIRE(eventually([&] { return rounds >= 2; }));
      for (int count = 0; count < kReleases; ++count) {
        OK(cu.DevicePrimaryCtxRelease(0));
        if (count % 16 == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
      }
      done = true;
      for (std::thread& thread : threads) thread.join();
    });
  });
  EXPECT_EQ(outcome.number("/totals/live_blocks"), 0);
}

TEST_P(Everywhere, ReleaseThatIsNotTheLastLeavesWorkBlocksAndCapturesAlone) {
  run([] {
    with_spare_references(2, [] {
      CUstream stream = new_stream();
      std::vector<std::pair<BlockKind, CUdeviceptr>> live;
      for (const BlockKind& kind : every_kind(stream)) {
        live.emplace_back(kind, kind.make());
        OK(kind.free(kind.make()));
      }
      for (const auto& [kind, block] : live) fill(block, kKiB, 3, stream);
      fill(0, 0, 0, stream, 100);
      OK(cu.DevicePrimaryCtxRelease(0));
      REQUIRE_EQ(cu.StreamQuery(stream), CUDA_ERROR_NOT_READY);

      OK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
      OK(cu.DevicePrimaryCtxRelease(0));
      OK(finish_capture(stream));

      for (const auto& [kind, block] : live) {
        REQUIRE(holds(block, kKiB, 3));
        OK(kind.free(block));
      }
    });
  });
}

TEST(PrimaryRelease, OneThatIsNotTheLastKeepsTheCache) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    with_spare_references(1, [] {
      CUstream stream = new_stream();
      const auto use_each_cache = [&] {
        OK(cu.MemFree(device_block(4 * kMiB)));
        OK(cu.MemFreeHost(pinned_block(kMiB)));
        OK(cu.MemFreeAsync(async_block(4 * kMiB, stream), stream));
        return sim->calls("cuMemAlloc_v2") + sim->calls("cuMemHostAlloc") +
               sim->calls("cuMemCreate");
      };
      const uint64_t misses = use_each_cache();
      OK(cu.DevicePrimaryCtxRelease(0));
      REQUIRE_EQ(use_each_cache(), misses);
    });
  });
}

TEST_P(Everywhere, LastReleaseAfterAResetStillEndsTheContext) {
  run([] {
    retain_primary(1);
    OK(cu.DevicePrimaryCtxReset(0));
    use_device();
    for (int references = 3; references > 0; --references) {
      OK(cu.MemFree(device_block(4 * kMiB)));
      OK(cu.MemFreeHost(pinned_block(kMiB)));
      OK(cu.DevicePrimaryCtxRelease(0));
    }
    unsigned flags = 0;
    int active = 1;
    OK(cu.DevicePrimaryCtxGetState(0, &flags, &active));
    REQUIRE_EQ(active, 0);
    REQUIRE_EQ(cu.DevicePrimaryCtxRelease(0), CUDA_ERROR_INVALID_CONTEXT);

    use_device();
    for (const BlockKind& kind : waiting_kinds()) {
      const CUdeviceptr block = kind.make();
      fill(block, kKiB, 4);
      REQUIRE(holds(block, kKiB, 4));
    }
  });
}

}  // namespace
}  // namespace gpumem::test
