// How cudaFree chooses to wait, and every way for a program to see whether it did.
#include <unistd.h>

#include <array>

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

void require_exposure(const std::string& reason, const Body& begin, const Body& end = nullptr) {
  SCOPED_TRACE(reason);
  const Outcome outcome = scenario({"GPUSIM_DEVICES=2"}, [&] {
    REQUIRE(free_skips_wait());
    begin();
    REQUIRE_EQ(sim->unfinished_work(), 0);
    REQUIRE(!free_skips_wait());
    if (!end) return;
    end();
    REQUIRE(free_skips_wait());
  });
  EXPECT_EQ(outcome.frees_for(reason), 1);
}

TEST(FreeModes, EachModeDoesWhatItSays) {
  NEEDS_SIMULATOR();
  for (const std::string mode : {"auto", "sync", "event", "deferred"}) {
    const Outcome outcome = scenario({"GPUMEM_FREE=" + mode}, [&] {
      REQUIRE_EQ(free_skips_wait(), mode != "sync");
      REQUIRE_EQ(sim->calls("cuCtxWaitEvent"), mode == "auto" || mode == "event");
    });
    EXPECT_EQ(outcome.text("/devices/0/free_modes/0/mode"), mode == "auto" ? "event" : mode);
    EXPECT_EQ(outcome.number("/devices/0/waits/made"), mode == "sync" ? 1 : 0);
  }
}

TEST(FreeModes, HostVisibleMemoryForcesTheWaitOnlyWhileItIsLive) {
  NEEDS_SIMULATOR();
  int* pinned = nullptr;
  require_exposure(
      "pinned_memory", [&] { pinned = pinned_block(kKiB); }, [&] { OK(cu.MemFreeHost(pinned)); });
  std::array<char, 16> buffer{};
  require_exposure(
      "registered_memory", [&] { OK(cu.MemHostRegister(buffer.data(), buffer.size(), 0)); },
      [&] { OK(cu.MemHostUnregister(buffer.data())); });
  CUdeviceptr managed = 0;
  // Managed memory takes no room until it is touched, so it may exceed all that the machine has.
  const size_t host_memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  for (const size_t bytes : {kKiB, host_memory + 8 * kGiB}) {
    require_exposure(
        "managed_memory", [&] { OK(cu.MemAllocManaged(&managed, bytes, CU_MEM_ATTACH_GLOBAL)); },
        [&] { OK(cu.MemFree(managed)); });
  }
}

TEST(FreeModes, SecondContextForcesTheWaitOnlyWhileItExists) {
  NEEDS_SIMULATOR();
  CUcontext second = nullptr;
  require_exposure(
      "several_contexts", [&] { OK(cu.DevicePrimaryCtxRetain(&second, 1)); },
      [&] { OK(cu.DevicePrimaryCtxRelease(1)); });
}

TEST(FreeModes, OtherExposuresForceTheWaitForGood) {
  NEEDS_SIMULATOR();
  require_exposure("managed_memory", [] {
    CUdeviceptr variable = 0;
    OK(cu.ModuleGetGlobal(&variable, nullptr, nullptr, "ordinary"));
    REQUIRE(sim->unfinished_work() > 0);
    OK(cu.ModuleGetGlobal(&variable, nullptr, nullptr, "managed"));
  });
  require_exposure("host_mapping", [] {
    CUmemAllocationProp properties = device_memory_properties();
    properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    CUmemGenericAllocationHandle handle = 0;
    OK(cu.MemCreate(&handle, 2 * kMiB, &properties, 0));
  });
  require_exposure("host_mapping", [] {
    CUmemPoolProps properties{};
    properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    CUmemoryPool pool = nullptr;
    OK(cu.MemPoolCreate(&pool, &properties));
  });
  require_exposure("rdma", [] {
    const unsigned on = 1;
    OK(cu.PointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, device_block(kKiB)));
  });
  require_exposure("rdma", [] { REQUIRE(dlsym(cu.library, "ibv_reg_mr") == nullptr); });
  const std::vector<std::pair<std::string, std::vector<std::string>>> calls{
      {"managed_memory", {"cuLibraryGetManaged"}},
      {"host_mapping", {"cuMemGetDefaultMemPool", "cuMemGetMemPool", "cuMemSetMemPool"}},
      {"host_callback",
       {"cuLaunchHostFunc", "cuLaunchHostFunc_ptsz", "cuStreamAddCallback",
        "cuStreamAddCallback_ptsz"}},
      {"batch_copy",
       {"cuMemcpyBatchAsync", "cuMemcpyBatchAsync_v2", "cuMemcpyBatchAsync_v2_ptsz",
        "cuMemcpy3DBatchAsync", "cuMemcpy3DBatchAsync_v2"}},
      {"graph",
       {"cuGraphInstantiate", "cuGraphInstantiate_v2", "cuGraphInstantiateWithFlags",
        "cuGraphInstantiateWithParams"}},
      {"ipc",
       {"cuIpcGetMemHandle", "cuIpcOpenMemHandle", "cuIpcOpenMemHandle_v2", "cuIpcGetEventHandle",
        "cuIpcOpenEventHandle", "cuMemExportToShareableHandle", "cuMemImportFromShareableHandle",
        "cuMemPoolExportToShareableHandle", "cuMemPoolImportFromShareableHandle",
        "cuMemPoolExportPointer", "cuMemPoolImportPointer", "cuMulticastBindMem",
        "cuMulticastBindAddr"}},
      {"rdma", {"cuMemGetHandleForAddressRange", "cuFlushGPUDirectRDMAWrites"}},
      {"external", {"cuImportExternalMemory", "cuImportExternalSemaphore"}},
      {"graphics",
       {"cuGraphicsGLRegisterBuffer", "cuGraphicsGLRegisterImage", "cuGLRegisterBufferObject",
        "cuGraphicsEGLRegisterImage", "cuEGLStreamConsumerConnect",
        "cuEGLStreamConsumerConnectWithFlags", "cuEGLStreamProducerConnect",
        "cuEventCreateFromEGLSync", "cuGraphicsVDPAURegisterVideoSurface",
        "cuGraphicsVDPAURegisterOutputSurface"}}};
  for (const auto& [reason, symbols] : calls) {
    for (const std::string& symbol : symbols) {
      SCOPED_TRACE(symbol);
      require_exposure(reason, [&] { call_stand_in(symbol); });
    }
  }
}

TEST(FreeModes, SkippedWaitIsPaidBeforeAnythingInUseIsDestroyed) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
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
  scenario({"GPUMEM_IDLE_RELEASE=50ms"}, [] {
    REQUIRE(free_skips_wait());
    CUstream stream = new_stream();
    sim->hold(stream);
    const uint64_t fences = sim->calls("cuCtxRecordEvent");
    REQUIRE(eventually([&] { return sim->calls("cuCtxRecordEvent") > fences + 40; }));
    REQUIRE_EQ(cu.StreamQuery(stream), CUDA_ERROR_NOT_READY);
  });
}

TEST(FreeModes, DeviceThatReachesPageableMemoryAlwaysWaits) {
  NEEDS_SIMULATOR();
  const Outcome outcome =
      scenario({"GPUSIM_TRAITS=pageable_access"}, [] { REQUIRE(!free_skips_wait()); });
  EXPECT_EQ(outcome.frees_for("pageable_access"), 1);
}

TEST(FreeModes, AutoWaitsWhileSeveralThreadsWorkAndRecovers) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({}, [] {
    REQUIRE(free_skips_wait());
    on_another_thread([] { REQUIRE(!free_skips_wait()); });
    REQUIRE(!free_skips_wait());
    for (int round = 0; round < 50; ++round) free_skips_wait();
    REQUIRE(free_skips_wait());
  });
  EXPECT_GT(outcome.frees_for("several_threads"), 2);
}

TEST(FreeModes, HostCannotRunFarAheadOfTheDevice) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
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

TEST(FreeModes, AutoIsSyncOnAnOldDriver) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({"SCENARIO_DRIVER=old"}, [] { REQUIRE(!free_skips_wait()); });
  EXPECT_EQ(outcome.frees_for("no_context_events"), 1);
}

}  // namespace
}  // namespace gpumem::test
