// GPUMEM_SPILL: what does not fit goes to the host, acts as device memory, and comes back.
#include <array>

#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr size_t kRoom = 256 * kMiB;

// A limit makes the card small on a real GPU too.
const Environment kSpills{"GPUMEM_SPILL=512M", "GPUMEM_LIMIT=256M"};
const Environment kSmallCard{"GPUMEM_SPILL=512M", "GPUSIM_MEMORY=" + std::to_string(kRoom)};

double spilled_mebibytes(const Outcome& outcome, const std::string& field = "peak_bytes") {
  return outcome.number("/devices/0/spill/" + field) / kMiB;
}

CUdeviceptr mapped_block(size_t bytes) {
  const CUmemAllocationProp properties = device_memory_properties();
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr block = 0;
  OK(cu.MemCreate(&handle, bytes, &properties, 0));
  OK(cu.MemAddressReserve(&block, bytes, 0, 0, 0));
  OK(cu.MemMap(block, bytes, 0, handle, 0));
  OK(cu.MemRelease(handle));
  OK(cu.MemSetAccess(block, bytes, &access, 1));
  return block;
}

// Each makes a block of 300 MiB.
std::map<std::string, std::function<CUdeviceptr()>> ways_to_allocate() {
  constexpr size_t kBytes = 300 * kMiB;
  return {{"plain", [] { return device_block(kBytes); }},
          {"async", [] { return async_block(kBytes, nullptr); }},
          {"mapped", [] { return mapped_block(kBytes); }},
          {"pitched",
           [] {
             CUdeviceptr block = 0;
             size_t pitch = 0;
             OK(cu.MemAllocPitch(&block, &pitch, kMiB - 4, 300, 4));
             REQUIRE_EQ(pitch, kMiB);
             return block;
           }},
          {"own pool", [] {
             CUdeviceptr block = 0;
             OK(cu.MemAllocFromPoolAsync(&block, kBytes, new_pool(), nullptr));
             return block;
           }}};
}

TEST(Spill, EveryWayOfAllocatingPutsOnlyWhatDoesNotFitOnTheHost) {
  for (const auto& way : ways_to_allocate()) {
    SCOPED_TRACE(way.first);
    const Outcome outcome = scenario(kSpills, [&] {
      const CUdeviceptr block = way.second();
      fill(block, 300 * kMiB, 7);
      REQUIRE(holds(block, 300 * kMiB, 7));
      unsigned type = 0;
      int device = -1;
      OK(cu.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block + 299 * kMiB));
      OK(cu.PointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block + 299 * kMiB));
      REQUIRE(type == CU_MEMORYTYPE_DEVICE && device == 0);
      REQUIRE_EQ(free_bytes(), 0);
    });
    EXPECT_EQ(spilled_mebibytes(outcome), 44);
    EXPECT_EQ(spilled_mebibytes(outcome, "card_bytes"), 300);
    EXPECT_EQ(outcome.number("/devices/0/failures"), 0);
    EXPECT_HAS(outcome.errors, "44.0 MiB went to host memory");
  }
}

TEST(Spill, IdleMemoryGoesFirstAndSomeOfAFullCardIsLeftFree) {
  NEEDS_SIMULATOR();
  for (const auto& way : ways_to_allocate()) {
    SCOPED_TRACE(way.first);
    const Outcome outcome = scenario(kSmallCard, [&] {
      for (int round = 0; round < 3; ++round) OK(cu.MemFree(device_block(100 * kMiB)));
      way.second();
      REQUIRE_EQ(kRoom - sim->used_bytes(0), kRoom / 32);
      REQUIRE_EQ(free_bytes(), kRoom / 32);
    });
    EXPECT_EQ(spilled_mebibytes(outcome), 300 - 256 + 8 + 8);  // The context, and the headroom.
  }
}

TEST(Spill, RunThatFitsHasNothingOnTheHost) {
  const Outcome outcome = scenario(kSpills, [] {
    for (size_t bytes = kMiB; bytes <= kRoom; bytes *= 2) OK(cu.MemFree(device_block(bytes)));
  });
  EXPECT_EQ(spilled_mebibytes(outcome), 0);
  EXPECT_EQ(outcome.errors, "");
}

TEST(Spill, PastTheBoundAnAllocationFailsAndNothingIsLost) {
  const Outcome outcome = scenario(kSpills, [] {
    const CUdeviceptr kept = device_block(700 * kMiB);
    fill(kept, 700 * kMiB, 3);
    CUdeviceptr block = 0;
    REQUIRE_EQ(cu.MemAlloc(&block, 100 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE_EQ(cu.MemAllocAsync(&block, 100 * kMiB, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
    fill(device_block(68 * kMiB), 68 * kMiB, 4);
    REQUIRE(holds(kept, 700 * kMiB, 3));
  });
  EXPECT_EQ(spilled_mebibytes(outcome), 512);
  EXPECT_HAS(outcome.errors, "444 MiB is on the host, and GPUMEM_SPILL allows 512 MiB");
}

TEST(Spill, CardsLastBytesServeOnceTheHostHasNoMore) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_SPILL=2M", kSmallCard[1]}, [] { device_block(kRoom - 8 * kMiB); });
}

TEST(Spill, HostPagesAreReusedAndGoBackWhenTheyHaveLainUnused) {
  NEEDS_SIMULATOR();
  scenario({kSpills[0], kSpills[1], "GPUMEM_IDLE_RELEASE=300ms"}, [] {
    device_block(kRoom);
    const uint64_t pinned = sim->pinned_bytes();
    OK(cu.MemFree(device_block(128 * kMiB)));
    const uint64_t made = sim->calls("cuMemCreate");
    for (int round = 0; round < 5; ++round) OK(cu.MemFree(device_block(128 * kMiB)));
    REQUIRE_EQ(sim->calls("cuMemCreate"), made);
    REQUIRE(eventually([&] { return sim->pinned_bytes() == pinned; }));
  });
}

TEST(Spill, BlockComesBackWithItsContentsOnceTheCardHasRoom) {
  for (const bool async : {false, true}) {
    const Outcome outcome = scenario(kSpills, [&] {
      const CUdeviceptr spike = device_block(200 * kMiB);
      const CUdeviceptr kept = async ? async_block(200 * kMiB, nullptr) : device_block(200 * kMiB);
      fill(kept, 200 * kMiB, 5);
      OK(cu.MemFree(spike));
      for (int round = 0; round < 100; ++round) {
        REQUIRE(holds(kept, 200 * kMiB, 5));
        std::this_thread::sleep_for(std::chrono::milliseconds(15));
      }
    });
    EXPECT_EQ(spilled_mebibytes(outcome), 144);
    EXPECT_EQ(spilled_mebibytes(outcome, "bytes"), 0);
    EXPECT_GE(outcome.number("/devices/0/spill/seconds"), 0.5);
  }
}

TEST(Spill, BlockComesBackInAProgramWhoseOnlyWaitIsACopy) {
  const Outcome outcome = scenario(kSpills, [] {
    const CUdeviceptr spike = device_block(kRoom);
    const CUdeviceptr kept = device_block(4 * kMiB);
    OK(cu.MemFree(spike));
    std::this_thread::sleep_for(std::chrono::milliseconds(550));
    int word = 0;
    fill(kept, 4 * kMiB, 5);
    OK(cu.MemcpyDtoH(&word, kept, sizeof word));
    REQUIRE_EQ(word, 5);
  });
  EXPECT_EQ(spilled_mebibytes(outcome), 4);
  EXPECT_EQ(spilled_mebibytes(outcome, "bytes"), 0);
}

TEST(Spill, MemoryThatCannotComeBackLeavesTheCachesAlone) {
  NEEDS_SIMULATOR();
  scenario(kSmallCard, [] {
    const CUdeviceptr spike = device_block(kRoom);
    mapped_block(2 * kMiB);
    OK(cu.MemFree(spike));
    uint64_t threshold = UINT64_MAX;
    OK(cu.MemPoolSetAttribute(default_pool(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    OK(cu.MemFreeAsync(async_block(100 * kMiB, nullptr), nullptr));
    std::this_thread::sleep_for(std::chrono::milliseconds(550));
    OK(cu.CtxSynchronize());
    REQUIRE(pool_attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) >= 100 * kMiB);
  });
}

TEST(Spill, MappedMemoryIsOneAllocationWithTheDriversRefusals) {
  scenario(kSpills, [] {
    CUmemAllocationProp properties = device_memory_properties();
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_FABRIC;
    CUmemGenericAllocationHandle handle = 0;
    const CUresult with_room = cu.MemCreate(&handle, 2 * kMiB, &properties, 0);
    const CUdeviceptr block = mapped_block(400 * kMiB);
    REQUIRE_EQ(cu.MemCreate(&handle, 2 * kMiB, &properties, 0), with_room);
    CUdeviceptr base = 0;
    size_t bytes = 0;
    OK(cu.MemGetAddressRange(&base, &bytes, block + 399 * kMiB));
    REQUIRE(base == block && bytes == 400 * kMiB);
    std::array<uint64_t, 2> ids{};
    OK(cu.PointerGetAttribute(ids.data(), CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
    OK(cu.PointerGetAttribute(&ids[1], CU_POINTER_ATTRIBUTE_BUFFER_ID, block + 399 * kMiB));
    REQUIRE_EQ(ids[0], ids[1]);
  });
}

TEST(Spill, CopyWithinTheCardDoesNotWaitForEarlierWork) {
  scenario(kSpills, [] {
    const CUdeviceptr on_card = device_block(kRoom);
    for (const CUdeviceptr spilled : {device_block(2 * kMiB), mapped_block(2 * kMiB)}) {
      fill(on_card, kMiB, 6, nullptr, 300);
      OK(cu.MemcpyDtoD(spilled, on_card, kMiB));
      REQUIRE_EQ(cu.StreamQuery(nullptr), CUDA_ERROR_NOT_READY);
      REQUIRE(holds(spilled, kMiB, 6));
    }
  });
}

// As in PyTorch's expandable segments.
TEST(Spill, BatchCopyCanRunFromTheCardIntoASpilledMapping) {
  scenario(kSpills, [] {
    const CUdeviceptr range = two_mappings_in_a_row(kRoom);
    const std::vector<int> pageable(kKiB, 7);
    CUdeviceptr from = address_of(pageable.data());
    size_t bytes = pageable.size() * sizeof(int);
    CUdeviceptr to = range + kRoom - bytes / 2;
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
    size_t first = 0;
    OK(cu.MemcpyBatchAsync(&to, &from, &bytes, 1, &attributes, &first, 1, new_stream()));
    REQUIRE(holds(to, bytes, 7));
  });
}

// As PyTorch allocates inside torch.cuda.graph.
TEST(Spill, RelaxedThreadCanSpillDuringACapture) {
  NEEDS_SIMULATOR();
  scenario(kSmallCard, [] {
    CUstream stream = new_stream();
    OK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cu.ThreadExchangeStreamCaptureMode(&mode));
    device_block(300 * kMiB);
    OK(finish_capture(stream));
  });
}

TEST(Spill, BlockKeepsItsContentsWhicheverCallFailsAsItComesBack) {
  NEEDS_SIMULATOR();
  for (const auto& step : {std::pair("cuMemCreate", 1), std::pair("cuMemMap", 1),
                           std::pair("cuMemMap", 2), std::pair("cuMemSetAccess", 2)}) {
    SCOPED_TRACE(testing::PrintToString(step));
    scenario(kSpills, [&] {
      const CUdeviceptr spike = device_block(kRoom);
      const CUdeviceptr kept = device_block(4 * kMiB);
      fill(kept, 4 * kMiB, 5);
      OK(cu.MemFree(spike));
      sim->fail(step.first, step.second, CUDA_ERROR_OUT_OF_MEMORY);
      REQUIRE(eventually(
          [&] { return cu.CtxSynchronize() == CUDA_SUCCESS && !sim->failure_is_pending(); }));
      REQUIRE(holds(kept, 4 * kMiB, 5));
    });
  }
}

// The simulated driver ends a process that unmaps memory which queued work uses.
TEST(Spill, NothingMovesUnderRunningWorkOrAnotherThreadsCopies) {
  NEEDS_SIMULATOR();
  scenario(kSpills, [] {
    const CUdeviceptr spike = device_block(kRoom);
    const CUdeviceptr kept = device_block(64 * kMiB);
    OK(cu.MemFree(spike));
    CUstream stream = new_stream();
    sim->hold(stream);
    fill(kept, 64 * kMiB, 1, stream);
    std::this_thread::sleep_for(std::chrono::milliseconds(600));
    OK(cu.StreamSynchronize(new_stream()));
    REQUIRE_EQ(sim->calls("cuMemUnmap"), 0);
    sim->slow_down("cuMemMap", 20);
    std::atomic<bool> done{false};
    std::thread copier = start_thread([&] {
      for (int word = 0; !done; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        OK(cu.StreamSynchronize(stream));
        OK(cu.MemcpyDtoH(&word, kept, sizeof word));
        REQUIRE_EQ(word, 1);
      }
    });
    sim->release();
    REQUIRE(eventually(
        [&] { return cu.CtxSynchronize() == CUDA_SUCCESS && sim->used_bytes(0) >= 64 * kMiB; }));
    done = true;
    copier.join();
  });
}

TEST(Spill, IpcFailsWithOneMessageThatNamesTheSetting) {
  const Outcome outcome = scenario(kSpills, [] {
    const CUdeviceptr block = device_block(300 * kMiB);
    CUipcMemHandle handle{};
    for (int round = 0; round < 2; ++round)
      REQUIRE(cu.IpcGetMemHandle(&handle, block) != CUDA_SUCCESS);
  });
  EXPECT_HAS(
      outcome.errors,
      "cudaIpcGetMemHandle fails on a block that did not fit on the card, and that GPUMEM_SPILL");
  EXPECT_EQ(outcome.errors.find("cudaIpc"), outcome.errors.rfind("cudaIpc"));
}

}  // namespace
}  // namespace gpumem::test
