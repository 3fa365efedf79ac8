// gpumem never ends a stream capture, and leaves what is captured to the graph.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

void end_capture(CUstream stream) {
  CUgraph graph = nullptr;
  OK(cu.StreamEndCapture(stream, &graph));
}

TEST_P(Everywhere, CapturedAllocationsGoToTheDriver) {
  const Outcome outcome = run([] {
    CUstream origin = new_stream();
    CUstream joined = new_stream();
    CUevent event = new_event();
    const CUdeviceptr cached = async_block(kMiB, joined);
    OK(cu.MemFreeAsync(cached, joined));
    OK(cu.StreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cu.EventRecord(event, origin));
    OK(cu.StreamWaitEvent(joined, event, 0));
    for (CUstream stream : {origin, joined}) {
      const CUdeviceptr scratch = async_block(kMiB, stream);
      REQUIRE(scratch != cached);
      OK(cu.MemFreeAsync(scratch, stream));
    }
    OK(cu.EventRecord(event, joined));
    OK(cu.StreamWaitEvent(origin, event, 0));
    end_capture(origin);
  });
  EXPECT_EQ(outcome.number("/devices/0/calls/malloc_captured"), 2);
}

TEST_P(Everywhere, CaptureCannotFreeAnOrdinaryBlock) {
  run([] {
    CUstream stream = new_stream();
    const CUdeviceptr block = async_block(kMiB, stream);
    OK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REQUIRE_EQ(cu.MemFreeAsync(block, stream), CUDA_ERROR_INVALID_VALUE);
    end_capture(stream);
    OK(cu.MemFreeAsync(block, stream));
  });
}

TEST_P(Everywhere, AnotherThreadsCallsDoNotEndACaptureAndItsFreeStillWaits) {
  run([] {
    CUstream capturing = new_stream();
    CUstream other = new_stream();
    const CUdeviceptr earlier = device_block(4 * kMiB);
    int* pinned = pinned_block(kKiB);
    int* flag = pinned_block(kKiB);
    flag[0] = 0;
    OK(cu.StreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    on_another_thread([&] {
      slow_fill(address_of(flag), sizeof(int), 1, other);
      OK(cu.MemFree(earlier));
      REQUIRE_EQ(flag[0], 1);
      OK(cu.MemFree(device_block(4 * kMiB)));
      OK(cu.MemFreeHost(pinned));
      for (CUstream stream : {other, new_stream()}) {
        OK(cu.MemFreeAsync(async_block(40 * kMiB, stream), stream));
      }
    });
    end_capture(capturing);
  });
}

TEST_P(Everywhere, CallsThatAreUnsafeInACaptureFailAsWithoutGpumem) {
  run([] {
    CUstream stream = new_stream();
    OK(cu.MemFree(device_block(kMiB)));
    OK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUdeviceptr block = 0;
    REQUIRE_EQ(cu.MemAlloc(&block, kMiB), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUgraph graph = nullptr;
    REQUIRE_EQ(cu.StreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  });
}

TEST(Capture, BlockAllocatedDuringOneIsCachedAfterIt) {
  const Outcome outcome = scenario({}, [] {
    CUstream capturing = new_stream();
    OK(cu.StreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_RELAXED));
    const CUdeviceptr block = device_block(4 * kMiB);
    end_capture(capturing);
    CUstream brief = new_stream();
    OK(cu.MemFreeAsync(block, brief));
    OK(cu.StreamDestroy(brief));
    OK(cu.CtxSynchronize());
    REQUIRE_EQ(device_block(4 * kMiB), block);
  });
  EXPECT_EQ(outcome.number("/totals/hits"), 1);
  EXPECT_EQ(outcome.number("/devices/0/driver/releases"), 0);
}

TEST(Capture, OutlastsTheEndOfAStreamThatWasKeptForItsFrees) {
  scenario({"GPUMEM_MAX_CACHED=1M", "GPUMEM_IDLE_RELEASE=20ms"}, [] {
    std::array<CUstream, 2> streams{};
    for (CUstream& stream : streams) stream = blocking_stream();
    const auto [kept, capturing] = streams;
    const CUdeviceptr block = device_block(256 * kMiB);
    const size_t before = free_bytes();
    slow_fill(block, kMiB, 1, kept);
    OK(cu.MemFreeAsync(block, kept));
    OK(cu.StreamDestroy(kept));
    OK(cu.StreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    if (sim != nullptr) sim->step();
    REQUIRE(eventually([&] { return free_bytes() > before + 128 * kMiB; }));
    end_capture(capturing);
  });
}

TEST(Capture, HousekeepingAndFreesRaceWithCapturesHarmlessly) {
  scenario({"GPUMEM_IDLE_RELEASE=5ms"}, [] {
    std::atomic<bool> done{false};
    std::thread freeing = start_thread([&] {
      CUstream stream = new_stream();
      while (!done) {
        OK(cu.MemFree(device_block(kMiB)));
        OK(cu.MemFreeAsync(async_block(8 * kMiB, stream), stream));
      }
    });
    CUstream stream = new_stream();
    for (int round = 0; round < 300; ++round) {
      OK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      end_capture(stream);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    done = true;
    freeing.join();
  });
}

TEST(Capture, PoolingResumesHoweverTheCaptureEnds) {
  NEEDS_SIMULATOR();
  const std::vector<std::function<void(CUstream)>> endings{
      end_capture, [](CUstream stream) { OK(cu.StreamDestroy(stream)); },
      [](CUstream stream) {
        CUgraph graph = nullptr;
        REQUIRE(cu.CtxSynchronize() != CUDA_SUCCESS);
        REQUIRE(cu.StreamEndCapture(stream, &graph) != CUDA_SUCCESS);
      },
      [](CUstream /*stream*/) {
        OK(cu.DevicePrimaryCtxReset(0));
        use_device();
      }};
  for (const auto& end : endings) {
    const Outcome outcome = scenario({}, [&] {
      CUstream stream = new_stream();
      OK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
      REQUIRE(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED) != CUDA_SUCCESS);
      end(stream);
      for (int round = 0; round < 10; ++round) OK(cu.MemFree(device_block(kMiB)));
    });
    EXPECT_EQ(outcome.number("/totals/hits"), 9);
  }
}

}  // namespace
}  // namespace gpumem::test
