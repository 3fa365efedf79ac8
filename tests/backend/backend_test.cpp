// Runs with the library that has page_pool.cpp as its preload.
#include <gtest/gtest.h>

#include "core/base/units.h"
#include "tests/support/files.h"
#include "tests/support/require.h"
#include "tools/client/cuda_api.h"

namespace gpumem::test {
namespace {

// Ten rounds over three tiny blocks.
Outcome run_small_program(const Environment& environment) {
  Outcome outcome = run_forked(environment, [] {
    CudaApi cu;
    CUcontext context = nullptr;
    REQUIRE(cu.load(built("sim/libcuda.so.1").c_str()));
    OK(cu.Init(0));
    OK(cu.DevicePrimaryCtxRetain(&context, 0));
    OK(cu.CtxSetCurrent(context));
    for (int round = 0; round < 10; ++round) {
      std::array<CUdeviceptr, 3> blocks{};
      for (CUdeviceptr& block : blocks) OK(cu.MemAlloc(&block, 100));
      for (const CUdeviceptr block : blocks) OK(cu.MemFree(block));
    }
  });
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  return outcome;
}

TEST(NewBackend, ServesTheCallsAndIsNamedInTheReport) {
  const Outcome outcome = run_small_program({});
  EXPECT_EQ(outcome.text("/backend"), "pages");
  EXPECT_EQ(outcome.number("/devices/0/misses"), 3);
  EXPECT_EQ(outcome.number("/devices/0/hits"), 27);
  EXPECT_EQ(outcome.number("/devices/0/peak_held_bytes"), 3 * 2 * kMiB);  // A page for each.
  EXPECT_HAS(run_small_program({"GPUMEM_REPORT=stderr"}).errors, "backend: pages");
}

TEST(NewBackend, IsHeldToTheBoundOnIdleBytes) {
  const Outcome outcome = run_small_program({"GPUMEM_MAX_CACHED=2M"});
  EXPECT_EQ(outcome.number("/devices/0/held_bytes"), 2 * kMiB);
}

TEST(NewBackend, LeavesTheOthersAsTheyWere) {
  EXPECT_EQ(run_small_program({"GPUMEM_USE_VMM=1"}).text("/backend"), "arena");
}

}  // namespace
}  // namespace gpumem::test
