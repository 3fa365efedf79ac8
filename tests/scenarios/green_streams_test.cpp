// Async calls on a green context's stream, also where cuStreamGetCtx refuses such a stream.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

TEST_P(Everywhere, GreenStreamFreesEveryDeviceBlockInItsOrder) {
  NEEDS(!is("OldDriver"));
  for (const char* traits : {"GPUSIM_TRAITS=", "GPUSIM_TRAITS=cuda_12_5"}) {
    const Outcome outcome = run(
        [] {
          constexpr size_t kBytes = 40 * kMiB;
          CUcontext primary = current_context();
          CUstream other = new_stream();
          const Green green = new_green_context();
          for (CUcontext current : {primary, green.context, CUcontext{}}) {
            for (const CUdeviceptr block : {device_block(kBytes), async_block(kBytes, other),
                                            async_block(kBytes, green.stream)}) {
              OK(cu.CtxSynchronize());
              OK(cu.CtxSetCurrent(green.context));
              slow_fill(block, kBytes, 1, green.stream);
              OK(cu.CtxSetCurrent(current));
              OK(cu.MemFreeAsync(block, green.stream));
              OK(cu.CtxSetCurrent(primary));

              const std::array fresh{device_block(kBytes), async_block(kBytes, other)};
              for (const CUdeviceptr each : fresh) fill(each, kBytes, 2, other);
              for (const CUdeviceptr each : fresh) REQUIRE(holds(each, kBytes, 2));
              for (const CUdeviceptr each : fresh) OK(cu.MemFree(each));
            }
          }
          OK(cu.StreamSynchronize(green.stream));
          OK(cu.StreamDestroy(green.stream));
          OK(cu.GreenCtxDestroy(green.handle));
        },
        {traits});
    EXPECT_EQ(outcome.number("/totals/live_blocks"), 0) << traits;
  }
}

TEST_P(Everywhere, GreenStreamsCaptureOutlastsFreesBesideIt) {
  NEEDS(!is("OldDriver"));
  for (const char* traits : {"GPUSIM_TRAITS=", "GPUSIM_TRAITS=cuda_12_5"}) {
    run(
        [] {
          const Green green = new_green_context();
          const CUdeviceptr ordinary = async_block(kMiB, green.stream);
          OK(cu.StreamBeginCapture(green.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
          OK(cu.MemFreeAsync(async_block(kMiB, green.stream), green.stream));
          REQUIRE_EQ(cu.MemFreeAsync(ordinary, green.stream), CUDA_ERROR_INVALID_VALUE);
          on_another_thread([] {
            for (const BlockKind& kind : every_kind(new_stream())) OK(kind.free(kind.make()));
          });
          OK(finish_capture(green.stream));
          OK(cu.MemFreeAsync(ordinary, green.stream));
        },
        {traits});
  }
}

}  // namespace
}  // namespace gpumem::test
