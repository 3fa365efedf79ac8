// How cudaFree waits in each mode, and what the modes that skip the wait still promise.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

// Frees a block behind a kernel, and says whether the kernel was still to run afterwards.
bool free_skips_wait() {
  const CUdeviceptr data = device_block(kMiB);
  fill(data, kMiB, 1);
  OK(cu.MemFree(data));
  return sim->unfinished_work() > 0;
}

// Calls a function that the simulated driver only counts, with every argument zero.
void call_stand_in(const std::string& symbol) {
  using Many = CUresult (*)(long, long, long, long, long, long, long, long, long, long, long, long,
                            long, long);
  void* function = dlsym(cu.library, symbol.c_str());
  REQUIRE(function != nullptr);
  reinterpret_cast<Many>(function)(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}

TEST(FreeModes, EachModeDoesWhatItSays) {
  NEEDS_SIMULATOR();
  for (const std::string mode : {"auto", "sync", "event", "deferred"}) {
    const Outcome outcome = scenario({"GPUMEM_FREE=" + mode}, [&] {
      REQUIRE_EQ(free_skips_wait(), mode == "event" || mode == "deferred");
      REQUIRE_EQ(sim->calls("cuCtxWaitEvent"), mode == "event");
    });
    EXPECT_EQ(outcome.text("/devices/0/free_modes/0/mode"), mode == "auto" ? "sync" : mode);
    EXPECT_EQ(outcome.number("/devices/0/waits/made"), mode == "auto" || mode == "sync" ? 1 : 0);
  }
}

TEST(FreeModes, SecondContextMakesEventModeWaitOnlyWhileItExists) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({"GPUMEM_FREE=event", "GPUSIM_DEVICES=2"}, [] {
    REQUIRE(free_skips_wait());
    CUcontext second = nullptr;
    OK(cu.DevicePrimaryCtxRetain(&second, 1));
    REQUIRE_EQ(sim->unfinished_work(), 0);
    REQUIRE(!free_skips_wait());
    OK(cu.DevicePrimaryCtxRelease(1));
    REQUIRE(free_skips_wait());
  });
  EXPECT_EQ(outcome.frees_for("several_contexts"), 1);
}

TEST(FreeModes, SkippedWaitIsMadeBeforeOthersCanSeeTheWork) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_FREE=event"}, [] {
    for (const char* symbol : {"cuLaunchHostFunc",
                               "cuLaunchHostFunc_v2_ptsz",
                               "cuStreamAddCallback",
                               "cuIpcGetMemHandle",
                               "cuIpcOpenMemHandle",
                               "cuIpcOpenMemHandle_v2",
                               "cuIpcGetEventHandle",
                               "cuIpcOpenEventHandle",
                               "cuMemExportToShareableHandle",
                               "cuMemImportFromShareableHandle",
                               "cuMemPoolExportToShareableHandle",
                               "cuMemPoolImportFromShareableHandle",
                               "cuMemPoolExportPointer",
                               "cuMemPoolImportPointer",
                               "cuMulticastBindMem",
                               "cuMulticastBindAddr",
                               "cuMemGetHandleForAddressRange",
                               "cuFlushGPUDirectRDMAWrites",
                               "cuImportExternalMemory",
                               "cuImportExternalSemaphore",
                               "cuGraphicsGLRegisterBuffer",
                               "cuGraphicsEGLRegisterImage",
                               "cuEGLStreamProducerConnect",
                               "cuGraphicsVDPAURegisterVideoSurface",
                               "cuMemcpyBatchAsync_v2",
                               "cuGraphInstantiateWithFlags",
                               "cuLibraryGetManaged",
                               "cuMemHostRegister_v2"}) {
      REQUIRE(free_skips_wait());
      call_stand_in(symbol);
      REQUIRE_EQ(sim->unfinished_work(), 0);
    }
    REQUIRE(free_skips_wait());
    pinned_block(kKiB);
    REQUIRE_EQ(sim->unfinished_work(), 0);
  });
}

TEST(FreeModes, SkippedWaitIsPaidBeforeAnythingInUseIsDestroyed) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_FREE=event"}, [] {
    for (const char* symbol :
         {"cuArrayDestroy", "cuMipmappedArrayDestroy", "cuTexObjectDestroy", "cuSurfObjectDestroy",
          "cuModuleUnload", "cuLibraryUnload", "cuMemUnmap", "cuMemRelease", "cuMemSetAccess",
          "cuMemMapArrayAsync", "cuCtxSetLimit", "cuProfilerStop", "cuStreamQuery_ptsz",
          "cuEventElapsedTime"}) {
      REQUIRE(free_skips_wait());
      call_stand_in(symbol);
      REQUIRE_EQ(sim->unfinished_work(), 0);
    }
  });
}

TEST(FreeModes, PayingWaitsOnlyForWorkBeforeTheFree) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_FREE=event", "GPUMEM_IDLE_RELEASE=50ms"}, [] {
    REQUIRE(free_skips_wait());
    CUstream stream = new_stream();
    sim->hold(stream);
    const uint64_t fences = sim->calls("cuCtxRecordEvent");
    REQUIRE(eventually([&] { return sim->calls("cuCtxRecordEvent") > fences + 40; }));
    REQUIRE_EQ(cu.StreamQuery(stream), CUDA_ERROR_NOT_READY);
  });
}

TEST(FreeModes, HostCannotRunFarAheadOfTheDeviceBesideAnotherThread) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_FREE=event"}, [] {
    on_another_thread([] { fill(0, 0, 0); });
    OK(cu.CtxSynchronize());
    for (int round = 0; round < 2000; ++round) {
      free_skips_wait();
      REQUIRE(sim->unfinished_work() <= std::min(2 + round / 2, 128) + 0U);
    }
  });
}

TEST(FreeModes, DeferredWaitsForTheOldestAtTheBound) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({"GPUMEM_FREE=deferred", "GPUMEM_MAX_CACHED=16M"}, [] {
    for (int round = 0; round < 200; ++round) REQUIRE(free_skips_wait());
  });
  EXPECT_LE(outcome.number("/totals/peak_held_bytes"), 17 * kMiB);
  EXPECT_GT(outcome.number("/totals/hit_rate"), 0.9);
}

TEST(FreeModes, DeferredNeverHoldsUpAThreadThatWaitsForItsOwnWork) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_FREE=deferred", "GPUMEM_MAX_CACHED=16M"}, [] {
    sim->hold(new_stream());
    on_another_thread([] { OK(cu.MemFree(device_block(8 * kMiB))); });
    CUstream stream = new_stream();
    for (int frame = 0; frame < 6; ++frame) {
      const CUdeviceptr data = device_block(kMiB);
      fill(data, kMiB, frame, stream);
      OK(cu.StreamSynchronize(stream));
      OK(cu.MemFree(data));
    }
    REQUIRE_EQ(sim->calls("cuEventSynchronize"), 0);
  });
}

TEST(FreeModes, AutoWaitsOnAnOldDriver) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({"SCENARIO_DRIVER=old"}, [] { REQUIRE(!free_skips_wait()); });
  EXPECT_EQ(outcome.frees_for("default"), 1);
}

}  // namespace
}  // namespace gpumem::test
