// Resets, several contexts and several devices.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr const char* kThreeDevices = "GPUSIM_DEVICES=3";

TEST_P(Everywhere, ResetDropsTheContextsBlocksAndKeepsAsyncOnes) {
  const Outcome outcome = run([] {
    const CUdeviceptr survivor = async_block(kMiB, nullptr);
    fill(survivor, kMiB, 9);
    OK(cu.CtxSynchronize());
    for (int round = 0; round < 3; ++round) {
      CUstream stream = new_stream();
      OK(cu.MemFreeAsync(async_block(40 * kMiB, stream), stream));
      OK(cu.MemFreeAsync(device_block(kMiB), stream));
      OK(cu.MemFreeHost(pinned_block(kMiB)));
      pinned_block(kKiB)[0] = 1;
      const CUdeviceptr block = device_block(kMiB);
      fill(block, kMiB, round);
      REQUIRE(holds(block, kMiB, round));
      OK(cu.MemFree(device_block(kMiB)));
      OK(cu.DevicePrimaryCtxReset(0));
      CUdeviceptr dead = 0;
      REQUIRE_EQ(cu.MemAlloc(&dead, kMiB), CUDA_ERROR_CONTEXT_IS_DESTROYED);
      use_device();
    }
    REQUIRE(holds(survivor, kMiB, 9));
    OK(cu.MemFree(survivor));
  });
  EXPECT_EQ(outcome.number("/devices/0/reset_blocks"), 3);
  EXPECT_EQ(outcome.number("/totals/live_blocks"), 0);
}

TEST_P(Everywhere, ResetHandsBackLiveAndFreedBlocksByTheNextContext) {
  const Outcome outcome = run([] {
    device_block(64 * kMiB);
    const CUdeviceptr block = device_block(64 * kMiB);
    slow_fill(block, kMiB, 1);
    OK(cu.MemFree(block));
    // The driver may want a context before it takes back a block of its pool.
    if (sim != nullptr) sim->fail("cuMemFree_v2", 1, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    OK(cu.DevicePrimaryCtxReset(0));
    use_device();
  });
  EXPECT_EQ(outcome.number("/devices/0/held_bytes"), 0);
}

// A real driver may crash if the context's streams or events are used meanwhile.
TEST_P(Everywhere, HousekeepingLeavesAContextAloneWhileItIsReset) {
  NEEDS(!is("NoPool"));
  const auto uses = [] {
    return sim->calls("cuMemFreeAsync") + sim->calls("cuMemFree_v2") + sim->calls("cuEventQuery") +
           sim->calls("cuStreamSynchronize") + sim->calls("cuCtxRecordEvent");
  };
  const Outcome outcome = run(
      [&] {
        for (int round = 0; round < (on_gpu() ? 4 : 1); ++round) {
          CUstream stream = new_stream();
          const std::array blocks{device_block(kMiB), device_block(4 * kMiB)};
          for (const CUdeviceptr block : blocks) OK(cu.MemFree(block));
          OK(cu.CtxSynchronize());
          if (sim != nullptr) sim->hold(stream);
          std::thread resetting = start_thread([] { OK(cu.DevicePrimaryCtxReset(0)); });
          if (sim != nullptr) {
            REQUIRE(eventually([] { return sim->blocked_threads() > 0; }));
            const uint64_t before = uses();
            std::this_thread::sleep_for(std::chrono::milliseconds(60));
            REQUIRE_EQ(uses(), before);
            sim->release();
          }
          resetting.join();
          use_device();
        }
      },
      {"GPUMEM_IDLE_RELEASE=200ms"});
  EXPECT_EQ(outcome.number("/totals/live_blocks"), 0);
}

TEST_P(Everywhere, OnlyTheLastReleaseEndsThePrimaryContext) {
  const Outcome outcome = run([] {
    CUcontext again = nullptr;
    const CUdeviceptr block = device_block(kMiB);
    OK(cu.DevicePrimaryCtxRetain(&again, 0));
    OK(cu.DevicePrimaryCtxRelease(0));
    OK(cu.MemFree(block));
    device_block(8 * kMiB);
    OK(cu.DevicePrimaryCtxRelease(0));
    REQUIRE(on_gpu() || sim->used_bytes(0) == 0);
    use_device();
    const CUdeviceptr fresh = device_block(kMiB);
    fill(fresh, kMiB, 1);
    OK(cu.MemFree(fresh));
  });
  EXPECT_EQ(outcome.number("/totals/live_bytes"), 8 * kMiB) << "a leak shows past cudart's exit";
}

// After a reset gpumem cannot count the references, so any release might be the last.
TEST(Contexts, ReleaseThatIsNotTheLastDoesNotCancelASkippedWait) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_FREE=event"}, [] {
    constexpr int kReferences = 50'000;
    CUcontext context = nullptr;
    for (int count = 0; count < kReferences; ++count) OK(cu.DevicePrimaryCtxRetain(&context, 0));
    OK(cu.DevicePrimaryCtxReset(0));
    use_device();
    CUstream stream = new_stream();
    std::atomic<int> released{0};
    std::thread library = start_thread([&] {
      for (; released < kReferences; ++released) OK(cu.DevicePrimaryCtxRelease(0));
    });
    while (released < kReferences) {
      const CUdeviceptr data = device_block(kKiB);
      fill(data, kKiB, 1, stream);
      OK(cu.MemFree(data));
      OK(cu.StreamQuery(stream));
    }
    library.join();
  });
}

// On a GPU, this checks that a context is not idle while one of its streams waits for an event.
TEST_P(Everywhere, AsyncFreeBehindAnotherContextsEventIsNotReusedEarly) {
  run([] {
    constexpr size_t kBytes = 40 * kMiB;  // Large enough that the arena looks to other streams.
    CUcontext home = use_device();
    CUstream stream = new_stream();
    CUstream other = new_stream();
    const CUdeviceptr old = async_block(kBytes, stream);
    OK(cu.StreamSynchronize(stream));

    CUcontext second = nullptr;
    OK(cu.CtxCreate(&second, nullptr, 0, 0));
    load_kernels();
    CUstream user = new_stream();
    CUevent done = new_event();
    slow_fill(old, kBytes, 1, user);
    OK(cu.EventRecord(done, user));

    OK(cu.CtxSetCurrent(home));
    OK(cu.StreamWaitEvent(stream, done, 0));
    OK(cu.MemFreeAsync(old, stream));
    const CUdeviceptr fresh = async_block(kBytes, other);
    fill(fresh, kBytes, 2, other);
    OK(cu.EventSynchronize(done));
    REQUIRE(holds(fresh, kBytes, 2));
  });
}

TEST_P(Everywhere, NewContextWithAnOldHandleHasNoneOfItsBlocks) {
  run([] {
    for (int round = 0; round < 3; ++round) {
      CUcontext context = nullptr;
      OK(cu.CtxCreate(&context, nullptr, 0, 0));
      load_kernels();
      const CUdeviceptr block = device_block(kMiB);
      const CUdeviceptr ordered = async_block(kMiB, CU_STREAM_PER_THREAD);
      fill(block, kMiB, round);
      fill(ordered, kMiB, round, CU_STREAM_PER_THREAD);
      OK(cu.MemFree(block));
      OK(cu.MemFreeAsync(ordered, CU_STREAM_PER_THREAD));
      OK(cu.CtxDestroy(context));
    }
  });
}

TEST_P(Everywhere, FreeWorksWithNoContextCurrent) {
  run([] {
    CUstream stream = new_stream();
    const CUdeviceptr whole = device_block(kMiB);
    const CUdeviceptr ordered = async_block(4 * kMiB, stream);
    int* pinned = pinned_block(kMiB);
    std::thread([&] {
      OK(cu.MemFree(whole));
      OK(cu.MemFreeAsync(ordered, stream));
      OK(cu.MemFreeHost(pinned));
      CUcontext current = nullptr;
      OK(cu.CtxGetCurrent(&current));
      REQUIRE(current == nullptr);
    }).join();
  });
}

TEST_P(Everywhere, StreamsDeviceDecidesAndUnusedDevicesStayUntouched) {
  NEEDS_SIMULATOR();
  const Outcome outcome = run(
      [] {
        CUstream on_first = new_stream();
        const CUdeviceptr whole = device_block(kMiB);
        fill(whole, kMiB, 1, on_first);
        use_device(2);
        const uint64_t used = sim->used_bytes(2);
        async_block(8 * kMiB, on_first);
        REQUIRE_EQ(sim->used_bytes(2), used);
        OK(cu.MemFree(whole));
        fill(device_block(kMiB), kMiB, 2);
        CUdeviceptr block = 0;
        REQUIRE_EQ(cu.MemAlloc(&block, 4 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
        REQUIRE(sim->contexts() == 2 && sim->used_bytes(1) == 0);
      },
      {kThreeDevices});
  EXPECT_EQ(outcome.number("/devices/0/calls/malloc_async"), 1);
  EXPECT_EQ(outcome.number("/devices/0/calls/free"), 1);
  EXPECT_EQ(outcome.number("/devices/1/ordinal"), 2);
}

TEST_P(Everywhere, PeerAccessReachesCachedBlocksAndAFreeCoversThePeer) {
  NEEDS_SIMULATOR();
  run(
      [] {
        CUcontext owner = use_device(0);
        OK(cu.MemFree(device_block(kMiB)));
        CUcontext peer = use_device(1);
        OK(cu.CtxEnablePeerAccess(owner, 0));
        for (const size_t bytes : {kMiB, 64 * kMiB}) {  // Cached before, and new.
          OK(cu.CtxSetCurrent(owner));
          const CUdeviceptr block = device_block(bytes);
          OK(cu.CtxSetCurrent(peer));
          fill(block, bytes, 1);
          OK(cu.MemFree(block));
          OK(cu.CtxSetCurrent(owner));
          fill(device_block(bytes), bytes, 2);
        }
      },
      {kThreeDevices});
}

TEST_P(Everywhere, PoolAccessReachesAsyncBlocksAndAPeersStreamMayFreeThem) {
  NEEDS_SIMULATOR();
  run(
      [] {
        CUcontext owner = use_device(0);
        CUstream stream = new_stream();
        OK(cu.MemFreeAsync(async_block(kMiB, stream), stream));
        CUcontext peer = use_device(1);
        const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 1},
                                     CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        OK(cu.MemPoolSetAccess(default_pool(0), &access, 1));
        for (const size_t bytes : {kMiB, 64 * kMiB}) {
          const CUdeviceptr block = async_block(bytes, stream);
          OK(cu.StreamSynchronize(stream));
          OK(cu.CtxSetCurrent(peer));
          fill(block, bytes, 1);
          OK(cu.MemFreeAsync(block, nullptr));
          OK(cu.CtxSetCurrent(owner));
          fill(async_block(bytes, stream), bytes, 2, stream);
        }
      },
      {kThreeDevices});
}

TEST(Contexts, NewStreamIsNotTakenForOneThatAResetHasJustDestroyed) {
  NEEDS_SIMULATOR();
  scenario({"GPUSIM_DEVICES=2"}, [] {
    for (int count = 0; count < 8; ++count) {
      CUstream stream = new_stream();
      OK(cu.MemFreeAsync(async_block(kKiB, stream), stream));
    }
    // These take a while to forget, and the streams come after them.
    for (int count = 0; count < 20'000; ++count) device_block(512);
    use_device(1);
    std::thread resetting([] { OK(cu.DevicePrimaryCtxReset(0)); });
    while (sim->contexts() > 1) std::this_thread::yield();
    const CUdeviceptr block = async_block(kKiB, new_stream());
    resetting.join();
    int ordinal = 0;
    OK(cu.PointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block));
    REQUIRE_EQ(ordinal, 1);
  });
}

TEST(Contexts, PinnedFreeCoversEveryDevice) {
  NEEDS_SIMULATOR();
  scenario({kThreeDevices}, [] {
    int* pinned = pinned_block(kKiB);
    use_device(1);
    fill(address_of(pinned), kKiB, 1);
    OK(cu.MemFreeHost(pinned));
    REQUIRE_EQ(sim->unfinished_work(), 0);
  });
}

TEST(Contexts, IdleReleaseCoversEveryDevice) {
  NEEDS_SIMULATOR();
  scenario({kThreeDevices, "GPUMEM_IDLE_RELEASE=20ms"}, [] {
    const uint64_t empty = sim->used_bytes(0);
    for (const int device : {0, 2}) {
      use_device(device);
      OK(cu.MemFree(device_block(kMiB)));
      OK(cu.MemFreeAsync(async_block(kMiB, nullptr), nullptr));
    }
    REQUIRE(eventually([&] { return sim->used_bytes(0) == empty && sim->used_bytes(2) == empty; }));
    REQUIRE_EQ(sim->contexts(), 2);
  });
}

TEST(Contexts, StreamsAndThreadsThatComeAndGoLeaveNoEventsBehind) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({}, [] {
    for (int round = 0; round < 200; ++round) {
      CUstream stream = new_stream();
      OK(cu.MemFreeAsync(async_block(4 * kMiB, stream), stream));
      OK(cu.StreamDestroy(stream));
      on_another_thread([] {
        OK(cu.MemFreeAsync(async_block(kKiB, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD));
      });
    }
    REQUIRE(sim->events() < 10);
  });
  EXPECT_LE(outcome.number("/totals/peak_held_bytes"), 12 * kMiB);
}

}  // namespace
}  // namespace gpumem::test
