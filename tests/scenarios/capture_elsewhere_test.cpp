// A capture in one context, and allocations in another: on a second device where there is one, and
// on a GPU in a second context of the same card.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr const char* kTwoCards = "GPUSIM_DEVICES=2";

CUcontext go_elsewhere() { return on_gpu() ? new_context() : use_device(1); }

void allocate_and_free_each(const std::vector<BlockKind>& all) {
  for (const BlockKind& kind : all) OK(kind.free(kind.make()));
}

TEST(CaptureElsewhere, ThreadLocalOrRelaxedOneLeavesAnotherDeviceItsHits) {
  NEEDS_SIMULATOR();
  constexpr int kRounds = 10;
  for (const auto& [mode, same_thread] : {std::pair{CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, false},
                                          {CU_STREAM_CAPTURE_MODE_RELAXED, false},
                                          {CU_STREAM_CAPTURE_MODE_RELAXED, true}}) {
    const Outcome outcome = scenario({kTwoCards}, [mode = mode, same_thread = same_thread] {
      CUstream capturing = new_stream();
      OK(cu.MemFree(device_block(kKiB)));
      go_elsewhere();
      CUstream stream = new_stream();
      const auto use_the_caches = [&] {
        for (int round = 0; round < kRounds; ++round) {
          OK(cu.MemFree(device_block(4 * kMiB)));
          OK(cu.MemFreeAsync(async_block(kMiB, stream), stream));
        }
      };
      OK(cu.StreamBeginCapture(capturing, mode));
      same_thread ? use_the_caches() : on_another_thread(use_the_caches);
      OK(finish_capture(capturing));
    });
    EXPECT_EQ(outcome.number("/devices/1/hits"), 2 * (kRounds - 1)) << mode << " " << same_thread;
  }
}

TEST_P(Everywhere, CaptureElsewhereStillRefusesTheThreadsThatItBinds) {
  run(
      [] {
        CUstream capturing = new_stream();
        go_elsewhere();
        for (const BlockKind& kind : waiting_kinds()) {
          trying(kind.name);
          const CUdeviceptr block = kind.make();
          OK(kind.free(kind.make()));
          for (const bool frees : {false, true}) {
            const auto refused = [&] {
              CUdeviceptr none = 0;
              REQUIRE_EQ(frees ? kind.free(block) : kind.allocate(&none),
                         CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            };
            const auto ends_capture = [&](CUstreamCaptureMode mode, const Body& call) {
              OK(cu.StreamBeginCapture(capturing, mode));
              call();
              REQUIRE_EQ(finish_capture(capturing), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
            };
            ends_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, refused);
            ends_capture(CU_STREAM_CAPTURE_MODE_GLOBAL, refused);
            ends_capture(CU_STREAM_CAPTURE_MODE_GLOBAL, [&] { on_another_thread(refused); });
          }
          OK(kind.free(block));
        }
      },
      {kTwoCards});
}

TEST_P(Everywhere, ThreadInRelaxedModeAllocatesBesideAGlobalCaptureElsewhere) {
  run(
      [] {
        CUstream capturing = new_stream();
        go_elsewhere();
        OK(cu.StreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
        on_another_thread([] {
          CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
          OK(cu.ThreadExchangeStreamCaptureMode(&mode));
          for (int round = 0; round < 2; ++round) allocate_and_free_each(waiting_kinds());
          OK(cu.ThreadExchangeStreamCaptureMode(&mode));
          REQUIRE_EQ(mode, CU_STREAM_CAPTURE_MODE_RELAXED);
        });
        OK(finish_capture(capturing));
      },
      {kTwoCards});
}

// Any call on the whole of the second context would end the capture, once its stream has joined.
TEST_P(Everywhere, CaptureThatAStreamJoinsFromElsewhereOutlastsFreesAndHousekeepingThere) {
  for (const auto mode : {CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
    run(
        [&] {
          CUstream origin = new_stream();
          CUevent forked = new_event(CU_EVENT_DISABLE_TIMING);
          go_elsewhere();
          CUstream joining = new_stream();
          CUevent joined = new_event(CU_EVENT_DISABLE_TIMING);
          const std::vector<BlockKind> all = every_kind(new_stream());
          allocate_and_free_each(all);
          const CUdeviceptr cached = async_block(kMiB, joining);
          OK(cu.MemFreeAsync(cached, joining));

          OK(cu.StreamBeginCapture(origin, mode));
          OK(cu.EventRecord(forked, origin));
          on_another_thread([&] { allocate_and_free_each(all); });
          OK(cu.StreamWaitEvent(joining, forked, 0));
          const CUdeviceptr captured = async_block(kMiB, joining);
          REQUIRE(captured != cached);
          OK(cu.MemFreeAsync(captured, joining));
          on_another_thread([&] { allocate_and_free_each(all); });
          std::this_thread::sleep_for(std::chrono::milliseconds(20));
          OK(cu.EventRecord(joined, joining));
          OK(cu.StreamWaitEvent(origin, joined, 0));
          OK(finish_capture(origin));
        },
        {kTwoCards}, {"GPUMEM_IDLE_RELEASE=5ms"});
  }
}

// Each of these frees waits for the card that is capturing.
TEST_P(Everywhere, FreeThatCoversACapturingCardWaitsForItAndLeavesItsCapture) {
  NEEDS(!on_gpu() && free_blocks_the_host());
  run(
      [] {
        CUcontext capturer = current_context();
        CUstream capturing = new_stream();
        CUstream busy = new_stream();
        CUcontext owner = go_elsewhere();
        OK(cu.CtxSetCurrent(capturer));
        OK(cu.CtxEnablePeerAccess(owner, 0));
        OK(cu.StreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_RELAXED));
        for (const BlockKind& kind : waiting_kinds()) {
          trying(kind.name);
          OK(cu.CtxSetCurrent(owner));
          const CUdeviceptr block = kind.make();
          OK(cu.MemsetD8Async(block, 1, kKiB, busy));
          OK(kind.free(block));
          OK(cu.StreamQuery(busy));
        }
        OK(finish_capture(capturing));
      },
      {kTwoCards});
}

TEST(Capture, AsyncFreeOnTheLegacyStreamEndsABlockingStreamsCapture) {
  scenario({}, [] {
    const CUdeviceptr block = device_block(3 * kMiB);
    CUstream stream = blocking_stream();
    OK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    REQUIRE_EQ(cu.MemFreeAsync(block, nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    REQUIRE_EQ(finish_capture(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    OK(cu.MemFree(block));
  });
}

}  // namespace
}  // namespace gpumem::test
