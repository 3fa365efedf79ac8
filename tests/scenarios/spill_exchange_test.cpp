// Under PyTorch's pool, spilled pages that are busy change places with idle ones on the card.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

const Environment kTightRoom{"GPUMEM_SPILL=512M", "GPUMEM_LIMIT=512M"};
constexpr size_t kSeldomBytes = 128 * kMiB;
constexpr size_t kBusyBytes = 64 * kMiB;

// A tensor on the card, and then one that spills. See tests/programs/torch_pool.cpp.
struct TwoTensors {
  TwoTensors() {
    drop(make(200 * kMiB), 200 * kMiB);
    seldom = make(kSeldomBytes);  // The pool runs out, empties itself, and then has room.
    device_block(256 * kMiB);
    busy = make(kBusyBytes);
    fill(seldom, kSeldomBytes, 1);
    fill(busy, kBusyBytes, 2);
    OK(cu.CtxSynchronize());
  }

  void use_the_spilled_one() const {
    for (int step = 0; step < 8; ++step) {
      drop(busy, kBusyBytes);
      REQUIRE_EQ(make(kBusyBytes), busy);
      std::this_thread::sleep_for(std::chrono::milliseconds(11));
      OK(cu.CtxSynchronize());
    }
    REQUIRE(holds(seldom, kSeldomBytes, 1) && holds(busy, kBusyBytes, 2));
  }

  void* profiler = dlopen(built("tests/programs/torch/libc10.so").c_str(), RTLD_NOW);
  void* pool = dlopen(built("tests/programs/torch/libc10_cuda.so").c_str(), RTLD_NOW);
  CUdeviceptr (*make)(int64_t) = reinterpret_cast<decltype(make)>(dlsym(pool, "new_tensor"));
  void (*drop)(CUdeviceptr,
               int64_t) = reinterpret_cast<decltype(drop)>(dlsym(pool, "delete_tensor"));
  CUdeviceptr seldom = 0;
  CUdeviceptr busy = 0;
};

// Each exchange takes hold of the card's pages once.
void require_exchanges(uint64_t count) {
  if (!on_gpu()) REQUIRE_EQ(sim->calls("cuMemRetainAllocationHandle"), count);
}

TEST(Spill, BusyPagesTakeThePlaceOfIdleOnesAndBothKeepTheirContents) {
  const Outcome outcome = scenario(kTightRoom, [] {
    const TwoTensors tensors;
    tensors.use_the_spilled_one();
    require_exchanges(0);  // The other is live.
    tensors.drop(tensors.seldom, kSeldomBytes);
    for (int round = 0; round < 2; ++round) {
      tensors.use_the_spilled_one();
      require_exchanges(2);
    }
  });
  EXPECT_EQ(outcome.number("/devices/0/spill/peak_bytes"), 2 * kBusyBytes);
  EXPECT_EQ(outcome.number("/devices/0/spill/bytes"), 2 * kBusyBytes);
}

TEST(Spill, MovableSegmentsGoBackEachTimeThatThePoolIsEmptied) {
  NEEDS_SIMULATOR();
  scenario(kTightRoom, [] {
    const TwoTensors tensors;
    tensors.drop(tensors.seldom, kSeldomBytes);
    tensors.drop(tensors.busy, kBusyBytes);
    const auto empty_pool = reinterpret_cast<void (*)()>(dlsym(tensors.pool, "empty_cache"));
    for (int round = 0; round < 4; ++round) {
      empty_pool();
      REQUIRE_AT_MOST(sim->used_bytes(0), (256 + 64) * kMiB);
      tensors.drop(tensors.make(100 * kMiB), 100 * kMiB);
    }
  });
}

TEST(Spill, NothingLeavesTheCardOnceTheProgramSharesMemory) {
  scenario(kTightRoom, [] {
    CUipcMemHandle handle{};
    const CUdeviceptr shared = device_block(2 * kMiB);
    OK(cu.IpcGetMemHandle(&handle, shared));
    OK(cu.MemFree(shared));
    const TwoTensors tensors;
    OK(cu.IpcGetMemHandle(&handle, tensors.seldom));
    tensors.drop(tensors.seldom, kSeldomBytes);
    tensors.use_the_spilled_one();
    require_exchanges(0);
  });
}

TEST(Spill, BothKeepTheirContentsWhicheverCallOfAnExchangeFails) {
  NEEDS_SIMULATOR();
  for (const auto& step :
       {std::pair("cuMemCreate", 1), std::pair("cuMemMap", 1), std::pair("cuMemMap", 2),
        std::pair("cuMemSetAccess", 3), std::pair("cuMemSetAccess", 4)}) {
    SCOPED_TRACE(testing::PrintToString(step));
    scenario(kTightRoom, [&] {
      const TwoTensors tensors;
      tensors.drop(tensors.seldom, kSeldomBytes);
      sim->fail(step.first, step.second, CUDA_ERROR_OUT_OF_MEMORY);
      tensors.use_the_spilled_one();
      REQUIRE(!sim->failure_is_pending());
    });
  }
}

}  // namespace
}  // namespace gpumem::test
