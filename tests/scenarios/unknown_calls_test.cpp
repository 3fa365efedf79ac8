// Functions that are newer than CUDA 13.0, and what gpumem does once it cannot follow the program.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

// The simulated driver only counts these.
template <typename... Args>
void call_newer(const char* name, int version, Args... args) {
  void* function = cu.find(name, version);
  REQUIRE(function != nullptr);
  OK(reinterpret_cast<CUresult (*)(Args...)>(function)(args...));
}

void make_gpumem_stop() { call_newer("cuStreamBeginCaptureToCig", 13010, new_stream(), nullptr); }

TEST(UnknownCalls, WorkFromANewerCallIsFencedLikeAnyOther) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    CUstream stream = blocking_stream();
    OK(cu.MemFreeAsync(async_block(kKiB, stream), stream));
    const CUdeviceptr block = async_block(kKiB, stream);
    const uint64_t fences = sim->calls("cuEventRecord");
    call_newer("cuMemcpyWithAttributesAsync", 13020, block, block, size_t{4}, nullptr,
               CU_STREAM_LEGACY);
    OK(cu.MemFreeAsync(block, stream));
    REQUIRE_EQ(sim->calls("cuEventRecord"), fences + 1);
  });
}

TEST(UnknownCalls, RecaptureKeepsGpumemOffTheContext) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({}, [] {
    const CUdeviceptr block = device_block(kMiB);
    call_newer("cuStreamBeginRecaptureToGraph", 13030, new_stream(), CU_STREAM_CAPTURE_MODE_RELAXED,
               nullptr, nullptr, nullptr);
    const uint64_t fences = sim->calls("cuCtxRecordEvent");
    OK(cu.MemFree(block));
    REQUIRE_EQ(sim->calls("cuCtxRecordEvent"), fences);
  });
  EXPECT_EQ(outcome.frees_for("capture_open"), 1);
}

TEST_P(Everywhere, BlocksStayValidAndGoBackOnceGpumemHasStopped) {
  NEEDS_SIMULATOR();
  const Outcome outcome = run(
      [] {
        const uint64_t used = sim->used_bytes(0);
        CUstream stream = new_stream();
        OK(cu.MemFree(device_block(8 * kMiB)));
        const CUdeviceptr whole = device_block(4 * kMiB);
        const CUdeviceptr async = async_block(4 * kMiB, stream);
        int* pinned = pinned_block(kMiB);
        fill(whole, 4 * kMiB, 1, stream);
        make_gpumem_stop();
        make_gpumem_stop();
        const uint64_t fences = sim->calls("cuCtxRecordEvent");
        fill(async, 4 * kMiB, 2, stream);
        OK(cu.MemFreeAsync(async, stream));
        const CUdeviceptr later = async_block(4 * kMiB, new_stream());
        REQUIRE(later != async);
        REQUIRE(holds(whole, 4 * kMiB, 1));
        OK(cu.MemFree(whole));
        OK(cu.MemFree(later));
        OK(cu.MemFreeHost(pinned));
        const uint64_t allocations = sim->calls("cuMemAlloc_v2");
        for (int round = 0; round < 3; ++round) OK(cu.MemFree(device_block(kMiB)));
        REQUIRE_EQ(sim->calls("cuMemAlloc_v2"), allocations + 3);
        OK(cu.CtxSynchronize());
        REQUIRE(is("DriverPool") || eventually([&] { return sim->used_bytes(0) == used; }));
        REQUIRE_EQ(sim->calls("cuCtxRecordEvent"), fences);
      },
      {is("NoPool") ? "GPUMEM_IDLE_RELEASE=off" : "GPUMEM_IDLE_RELEASE=50ms"});
  const std::string message = "the program called cuStreamBeginCaptureToCig";
  EXPECT_EQ(has(outcome.errors, message), !is("NoPool"));
  EXPECT_EQ(outcome.errors.find(message), outcome.errors.rfind(message));
  EXPECT_EQ(outcome.number("/totals/live_blocks"), 0);
}

}  // namespace
}  // namespace gpumem::test
