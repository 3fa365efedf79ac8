// Memory is never the price: what gpumem holds idle is there for whoever needs it.
#include "include/gpumem.h"
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr const char* kKeepAll = "GPUMEM_MAX_CACHED=100%";

// Leaves most of the card idle in the pools, behind work that is still to run.
size_t cache_most_of_the_card() {
  const size_t all = free_bytes();
  const size_t part = round_down(all / 10 * 4, 2 * kMiB);
  CUstream stream = new_stream();
  const CUdeviceptr whole = device_block(part);
  const CUdeviceptr ordered = async_block(part, stream);
  OK(cu.MemFree(whole));
  slow_fill(ordered, part, 1, stream);
  OK(cu.MemFreeAsync(ordered, stream));
  return all;
}

TEST_P(Everywhere, TrimOnRequestHandsBackAllThatIsIdleButEndsNoCapture) {
  NEEDS(!is("NoPool"));
  const Outcome outcome = run([] {
    CUstream stream = new_stream();
    CUstream capturing = new_stream();
    OK(cu.MemFreeHost(pinned_block(kMiB)));
    OK(cu.MemFree(device_block(4 * kMiB)));
    const CUdeviceptr block = async_block(8 * kMiB, stream);
    slow_fill(block, 8 * kMiB, 1, stream);
    OK(cu.MemFreeAsync(block, stream));
    OK(cu.StreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    size_t released = gpumem_trim();
    CUgraph graph = nullptr;
    OK(cu.StreamEndCapture(capturing, &graph));
    released += gpumem_trim();
    REQUIRE(released >= 8 * kMiB);
  });
  EXPECT_EQ(outcome.number("/devices/0/held_bytes") + outcome.number("/pinned/held_bytes"), 0);
}

TEST_P(Everywhere, FreedMemoryCountsAsFreeAndCanBeHad) {
  NEEDS(!is("NoPool"));
  run(
      [] {
        const size_t all = cache_most_of_the_card();
        REQUIRE(free_bytes() > all / 100 * 97);
        OK(cu.MemFree(device_block(all / 10 * 9)));
        OK(cu.MemFreeAsync(async_block(all / 100 * 95, nullptr), nullptr));
        CUmemGenericAllocationHandle handle = 0;
        const CUmemAllocationProp properties = device_memory_properties();
        OK(cu.MemCreate(&handle, round_down(all / 10 * 9, 2 * kMiB), &properties, 0));
      },
      {kKeepAll});
}

// Without gpumem, driver 580 loses every one of these blocks.
TEST(Memory, BlockTooLargeToCacheIsNotLostWithTheStreamThatFreedIt) {
  scenario({"GPUMEM_MAX_CACHED=1M", "GPUMEM_IDLE_RELEASE=50ms"}, [] {
    constexpr size_t kBytes = 256 * kMiB;
    const size_t before = free_bytes();
    const uint64_t own_streams = sim != nullptr ? sim->calls("cuStreamCreate") : 0;
    for (int round = 0; round < 4; ++round) {
      CUstream stream = new_stream();
      const CUdeviceptr block = device_block(kBytes);
      slow_fill(block, kBytes, round, stream);
      OK(cu.MemFreeAsync(block, stream));
      OK(cu.StreamDestroy(stream));
    }
    if (sim != nullptr) {
      REQUIRE(sim->unfinished_work() > 0);
      sim->step();
    }
    REQUIRE(eventually([&] { return free_bytes() + kBytes / 2 > before; }));
    if (sim == nullptr) return;
    REQUIRE(eventually([&] {
      return sim->calls("cuStreamDestroy_v2") == sim->calls("cuStreamCreate") - own_streams;
    }));
  });
}

TEST_P(Everywhere, AsyncBlockThatCudaFreeFreedIsReleasedWhenIdle) {
  NEEDS(!is("NoPool"));
  run(
      [] {
        const CUdeviceptr block = async_block(256 * kMiB, nullptr);
        OK(cu.StreamSynchronize(nullptr));
        OK(cu.MemFree(block));
        OK(cu.CtxSynchronize());
        REQUIRE(
            eventually([] { return pool_attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == 0; }));
      },
      {"GPUMEM_IDLE_RELEASE=50ms"});
}

// The driver holds such a block until it sees a wait. The cudaFree between is that wait.
void free_before_a_cuda_free(CUdeviceptr large, size_t bytes) {
  CUstream stream = new_stream();
  const CUdeviceptr small = device_block(2 * kMiB);
  OK(cu.CtxSynchronize());
  slow_fill(large, bytes, 1, stream);
  OK(cu.MemFreeAsync(large, stream));
  OK(cu.MemFree(small));
  device_block(2 * kMiB);  // Nothing is left in the cache.
}

TEST_P(Everywhere, BlockTooLargeToCacheCanBeHadAfterTheNextCudaFree) {
  NEEDS(!is("NoPool"));
  run([] {
    const size_t bytes = round_down(free_bytes() / 10 * 6, 2 * kMiB);
    free_before_a_cuda_free(device_block(bytes), bytes);
    slow_fill(0, 0, 0);  // The context is not idle.
    device_block(bytes);
  });
}

TEST_P(Everywhere, BlockOfTheProgramsOwnPoolCanBeHadAfterTheNextCudaFree) {
  NEEDS(!is("NoPool"));
  run([] {
    const size_t bytes = round_down(free_bytes() / 10 * 6, 2 * kMiB);
    CUdeviceptr block = 0;
    OK(cu.MemAllocFromPoolAsync(&block, bytes, new_pool(), nullptr));
    free_before_a_cuda_free(block, bytes);
    slow_fill(0, 0, 0);
    device_block(bytes);
  });
}

TEST(Memory, BlockTooLargeToCacheCountsAsFreeAfterTheNextCudaFree) {
  scenario({"GPUMEM_MAX_CACHED=8M"}, [] {
    const size_t before = free_bytes();
    free_before_a_cuda_free(device_block(kGiB), kGiB);
    REQUIRE(free_bytes() + kGiB / 2 > before);
  });
}

TEST(Memory, BlockTooLargeToCacheGoesBackAfterTheNextCudaFreeWithNoFurtherCall) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_MAX_CACHED=8M", "GPUMEM_IDLE_RELEASE=50ms"}, [] {
    free_before_a_cuda_free(device_block(kGiB), kGiB);
    sim->step();
    REQUIRE(eventually([] { return sim->used_bytes(0) < kGiB; }));
  });
}

TEST(Memory, FreesThatTheDriverHasSeenAWaitForMakeNoRequestWait) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    const CUdeviceptr small = device_block(kMiB);
    OK(cu.MemFreeAsync(device_block(2 * kGiB), nullptr));
    OK(cu.MemFree(small));
    OK(cu.CtxSynchronize());
    const CUdeviceptr large = device_block(3 * kGiB);
    sim->hold(new_stream());
    OK(cu.MemFreeAsync(large, nullptr));  // With no cudaFree after it, CUDA has not released it.
    CUdeviceptr block = 0;
    REQUIRE_EQ(cu.MemAlloc(&block, 2 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
  });
}

TEST(Memory, ResetForgetsAStreamThatWasKeptForItsFrees) {
  scenario({"GPUMEM_MAX_CACHED=1M"}, [] {
    CUstream stream = new_stream();
    const CUdeviceptr block = device_block(4 * kMiB);
    slow_fill(block, 4 * kMiB, 1, stream);
    OK(cu.MemFreeAsync(block, stream));
    OK(cu.StreamDestroy(stream));
    OK(cu.DevicePrimaryCtxReset(0));
    use_device();
    stream = new_stream();  // It may have the same handle.
    gpumem_trim();
    OK(cu.StreamSynchronize(stream));
  });
}

TEST_P(Everywhere, SmallSurvivorsDoNotPinLargeBlocks) {
  run([] {
    const size_t all = free_bytes();
    for (size_t round = 1; round <= 8; ++round) {
      OK(cu.MemFree(device_block(all / 10 * round)));
      device_block(3 * kMiB);
    }
    device_block(all / 10 * 9);
  });
}

TEST(Memory, EveryCallThatRunsOutIsTriedAgainWithTheCachesEmpty) {
  NEEDS_SIMULATOR();
  scenario({kKeepAll}, [] {
    const uint64_t empty = sim->used_bytes(0);
    for (const char* symbol : {"cuMipmappedArrayCreate",
                               "cuModuleLoad",
                               "cuModuleLoadData",
                               "cuModuleLoadDataEx",
                               "cuModuleLoadFatBinary",
                               "cuLibraryLoadData",
                               "cuLibraryLoadFromFile",
                               "cuLibraryGetKernel",
                               "cuKernelGetFunction",
                               "cuFuncLoad",
                               "cuFuncGetAttribute",
                               "cuCtxSetLimit",
                               "cuLaunchKernelEx",
                               "cuLaunchCooperativeKernel",
                               "cuGraphInstantiateWithFlags",
                               "cuGraphUpload",
                               "cuGraphLaunch",
                               "cuGraphLaunch_ptsz",
                               "cuGraphAddMemAllocNode",
                               "cuStreamCreateWithPriority",
                               "cuTexObjectCreate",
                               "cuImportExternalMemory"}) {
      cache_most_of_the_card();
      sim->step();
      sim->fail(symbol, 1, CUDA_ERROR_OUT_OF_MEMORY);
      using Many = CUresult (*)(long, long, long, long, long, long, long, long, long, long);
      CUstream created = nullptr;  // The only result that a hook reads.
      const bool makes_stream = std::string_view(symbol).starts_with("cuStreamCreate");
      const auto first = static_cast<long>(makes_stream ? address_of(&created) : 0);
      OK(reinterpret_cast<Many>(dlsym(cu.library, symbol))(first, 0, 0, 0, 0, 0, 0, 0, 0, 0));
      REQUIRE_EQ(sim->used_bytes(0), empty);
    }
    for (const auto& [symbol, call] : std::vector<std::pair<const char*, Body>>{
             {"cuLaunchKernel", [] { fill(0, 0, 0); }},
             {"cuMemHostAlloc", [] { pinned_block(kKiB); }},
             {"cuStreamCreate", [] { new_stream(); }},
             {"cuArrayCreate_v2", [] { new_array(64, 64); }},
             {"cuArray3DCreate_v2", [] { new_array(64, 64, 4); }},
             {"cuMemAllocManaged", [] {
                CUdeviceptr block = 0;
                OK(cu.MemAllocManaged(&block, kKiB, CU_MEM_ATTACH_GLOBAL));
              }}}) {
      sim->fail(symbol, 1, CUDA_ERROR_OUT_OF_MEMORY);
      call();
      REQUIRE(!sim->failure_is_pending());
    }
  });
}

TEST(Memory, NewContextAndOwnPoolGetTheCachedBytes) {
  scenario({kKeepAll}, [] {
    CUmemoryPool pool = new_pool();
    CUdeviceptr block = 0;
    OK(cu.MemAllocFromPoolAsync(&block, cache_most_of_the_card() / 10 * 8, pool, nullptr));
    OK(cu.MemFree(device_block(round_down(free_bytes() - 4 * kMiB, 2 * kMiB))));
    CUcontext context = nullptr;
    OK(cu.CtxCreate(&context, nullptr, 0, 0));
  });
}

TEST(Memory, RequestThatCannotFitFailsAtOnceBesideAnEndlessKernel) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    device_block(free_bytes() / 2);
    OK(cu.MemFree(device_block(kMiB)));
    sim->hold(new_stream());
    const uint64_t used = sim->used_bytes(0);
    CUdeviceptr block = 0;
    REQUIRE_EQ(cu.MemAlloc(&block, 3 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE_EQ(cu.MemAllocAsync(&block, 3 * kGiB, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
    void* pointer = nullptr;
    REQUIRE_EQ(cu.MemHostAlloc(&pointer, SIZE_MAX / 2, 0), CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE_EQ(cu.MemAllocManaged(&block, SIZE_MAX / 2, CU_MEM_ATTACH_GLOBAL),
               CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE_EQ(sim->used_bytes(0), used);
  });
}

TEST(Memory, TwoThreadsThatRunOutTogetherBothGetTheCachedBytes) {
  NEEDS_SIMULATOR();
  // Without pools, a cached block cannot go back while the device is busy.
  scenario({kKeepAll, "GPUSIM_TRAITS=no_pools"}, [] {
    OK(cu.MemFree(device_block(free_bytes() - 100 * kMiB)));
    sim->hold(new_stream());
    std::thread first = start_thread([] { device_block(kGiB); });
    REQUIRE(eventually([] { return sim->blocked_threads() == 1; }));
    const uint64_t attempts = sim->calls("cuMemAlloc_v2");
    std::thread second = start_thread([] { device_block(kGiB); });
    REQUIRE(eventually([&] { return sim->calls("cuMemAlloc_v2") >= attempts + 2; }));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    sim->release();
    first.join();
    second.join();
  });
}

TEST(Memory, SmallBlocksThatShareAPageWithLiveOnesDoNotCountAsFree) {
  scenario({}, [] {
    std::vector<CUdeviceptr> blocks(800);
    for (CUdeviceptr& block : blocks) block = device_block(256 * kKiB);
    const size_t before = free_bytes();
    for (size_t i = 0; i < blocks.size(); i += 2) OK(cu.MemFree(blocks[i]));
    REQUIRE(free_bytes() < before + 20 * kMiB);
    for (size_t i = 1; i < blocks.size(); i += 2) OK(cu.MemFree(blocks[i]));
    REQUIRE(free_bytes() >= before + 198 * kMiB);
  });
}

TEST(Memory, PoolOnAnotherDeviceThanTheStreamsGetsThatDevicesCache) {
  NEEDS_SIMULATOR();
  scenario({kKeepAll, "GPUSIM_DEVICES=2"}, [] {
    const size_t all = cache_most_of_the_card();
    use_device(1);
    CUdeviceptr block = 0;
    OK(cu.MemAllocFromPoolAsync(&block, all / 10 * 9, default_pool(0), nullptr));
  });
}

TEST(Memory, ArenaThatFailsToGrowIsUnchanged) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    const uint64_t used = sim->used_bytes(0);
    for (const auto& [symbol, nth] :
         {std::pair{"cuMemCreate", 3}, {"cuMemMap", 2}, {"cuMemSetAccess", 1}}) {
      sim->fail(symbol, nth, CUDA_ERROR_OPERATING_SYSTEM);
      CUdeviceptr block = 0;
      REQUIRE_EQ(cu.MemAllocAsync(&block, 100 * kMiB, nullptr), CUDA_ERROR_OPERATING_SYSTEM);
      REQUIRE_EQ(sim->used_bytes(0), used);
    }
    fill(async_block(100 * kMiB, nullptr), 100 * kMiB, 1);
  });
}

TEST(Memory, ArenaMovesFreeChunksToWhereTheyAreNeeded) {
  NEEDS_SIMULATOR();
  scenario({kKeepAll}, [] {
    std::vector<CUdeviceptr> blocks(60);
    for (CUdeviceptr& block : blocks) block = async_block(64 * kMiB, nullptr);
    for (size_t i = 0; i < blocks.size(); i += 2) OK(cu.MemFreeAsync(blocks[i], nullptr));
    fill(async_block(1800 * kMiB, nullptr), 1800 * kMiB, 1);
  });
}

TEST_P(Everywhere, CachedBlocksServeAnAllocationBesideWorkThatWaitsForIt) {
  NEEDS_SIMULATOR();
  NEEDS(is("BlockCache") || is("NoPool"));
  run(
      [] {
        const size_t most = free_bytes() / 4 * 3;
        OK(cu.MemFree(device_block(most / 2)));
        OK(cu.CtxSynchronize());
        sim->hold(new_stream());
        device_block(most);
        sim->release();
      },
      {is("NoPool") ? "GPUMEM_MAX_CACHED=0" : "GPUMEM_MAX_CACHED=100%"});
}

}  // namespace
}  // namespace gpumem::test
