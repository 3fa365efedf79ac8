// A green context keeps the primary one alive. These need a GPU.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

// Leaves blocks in the primary context's cache, and frees with fences on a green stream.
CUgreenCtx use_green_context() {
  OK(cu.MemFree(device_block(4 * kMiB)));
  CUdevResource multiprocessors{};
  OK(cu.DeviceGetDevResource(0, &multiprocessors, CU_DEV_RESOURCE_TYPE_SM));
  CUdevResourceDesc description = nullptr;
  OK(cu.DevResourceGenerateDesc(&description, &multiprocessors, 1));
  CUgreenCtx green = nullptr;
  OK(cu.GreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  CUcontext context = nullptr;
  OK(cu.CtxFromGreenCtx(&context, green));
  OK(cu.CtxSetCurrent(context));
  CUstream stream = new_stream();
  const CUdeviceptr block = async_block(64 * kMiB, stream);
  OK(cu.MemsetD8Async(block, 1, 64 * kMiB, stream));
  OK(cu.MemFreeAsync(block, stream));
  OK(cu.StreamDestroy(stream));
  OK(cu.CtxSetCurrent(nullptr));
  return green;
}

void run_on_after(const Body& ending) {
  const Outcome outcome = scenario({"GPUMEM_IDLE_RELEASE=200ms"}, [&] {
    ending();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    use_device();
    for (const CUdeviceptr block : {device_block(4 * kMiB), async_block(64 * kMiB, nullptr)}) {
      fill(block, 4 * kMiB, 7);
      REQUIRE(holds(block, 4 * kMiB, 7));
      OK(cu.MemFree(block));
    }
  });
  EXPECT_EQ(outcome.number("/totals/live_blocks"), 0);
}

TEST(GreenContexts, LastOneTakesThePrimaryContextWithIt) {
  NEEDS(on_gpu());
  run_on_after([] {
    CUgreenCtx green = use_green_context();
    OK(cu.DevicePrimaryCtxRelease(0));
    OK(cu.GreenCtxDestroy(green));
  });
}

TEST(GreenContexts, ResetThatOnePreventsChangesNothing) {
  NEEDS(on_gpu());
  run_on_after([] {
    use_green_context();
    REQUIRE_EQ(cu.DevicePrimaryCtxReset(0), CUDA_ERROR_NOT_PERMITTED);
  });
}

}  // namespace
}  // namespace gpumem::test
