// Pointers and errors look as they do without gpumem.
#include <set>

#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

template <typename Value>
Value attribute(CUpointer_attribute which, CUdeviceptr address) {
  Value value{};
  void* destination = &value;
  OK(cu.PointerGetAttributes(1, &which, &destination, address));
  return value;
}

unsigned memory_type(CUdeviceptr address) {
  return attribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
}

struct Kind {
  std::function<CUdeviceptr(size_t)> allocate;
  std::function<CUresult(CUdeviceptr)> free;
};

std::vector<Kind> kinds() {
  return {{device_block, cu.MemFree},
          {[](size_t bytes) { return async_block(bytes, nullptr); },
           [](CUdeviceptr block) { return cu.MemFreeAsync(block, nullptr); }},
          {[](size_t bytes) { return address_of(pinned_block(bytes)); },
           [](CUdeviceptr block) { return cu.MemFreeHost(pointer_to(block)); }}};
}

TEST_P(Everywhere, BlocksAreAlignedAndPitched) {
  run([] {
    for (const Kind& kind : kinds()) {
      for (const size_t bytes : {1, 100, 257, 513, 4097, 1'000'001})
        REQUIRE_EQ(kind.allocate(bytes) % 512, 0);
    }
    CUdeviceptr image = 0;
    size_t pitch = 0;
    size_t size = 0;
    OK(cu.MemAllocPitch(&image, &pitch, 1000, 33, 4));
    OK(cu.MemGetAddressRange(nullptr, &size, image));
    REQUIRE(pitch == 1024 && size == 33 * pitch && image % 512 == 0);
    OK(cu.MemFree(image));
    REQUIRE_EQ(cu.MemAllocPitch(&image, &pitch, 1000, 33, 3), CUDA_ERROR_INVALID_VALUE);
  });
}

TEST_P(Everywhere, BadSizesGetCudasOwnCodes) {
  run([] {
    CUdeviceptr block = 1;
    REQUIRE_EQ(cu.MemAlloc(&block, 0), CUDA_ERROR_INVALID_VALUE);
    block = 1;
    OK(cu.MemAllocAsync(&block, 0, nullptr));
    REQUIRE_EQ(block, 0);
    OK(cu.MemFreeAsync(async_block(kKiB, nullptr), nullptr));
    for (const size_t huge : {SIZE_MAX, SIZE_MAX - 300, 4 * kTiB}) {
      REQUIRE_EQ(cu.MemAlloc(&block, huge), CUDA_ERROR_OUT_OF_MEMORY);
      REQUIRE_EQ(cu.MemAllocAsync(&block, huge, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
    }
  });
}

TEST_P(Everywhere, BadFreesGetCudasOwnCodes) {
  run([] {
    for (const Kind& kind : kinds()) {
      OK(kind.free(0));
      for (const size_t bytes : {4 * kKiB, 4 * kMiB}) {
        const CUdeviceptr kept = kind.allocate(bytes);
        const CUdeviceptr freed = kind.allocate(bytes);
        REQUIRE_EQ(kind.free(kept + 512), CUDA_ERROR_INVALID_VALUE);
        OK(kind.free(freed));
        REQUIRE_EQ(kind.free(freed), CUDA_ERROR_INVALID_VALUE);
        REQUIRE(kind.allocate(bytes) != kind.allocate(bytes));
        OK(kind.free(kept));
      }
    }
    REQUIRE_EQ(kinds()[2].free(device_block(kKiB)), CUDA_ERROR_INVALID_VALUE);
    REQUIRE_EQ(kinds()[0].free(kinds()[2].allocate(kKiB)), CUDA_ERROR_INVALID_VALUE);
    REQUIRE_EQ(kinds()[1].free(kinds()[2].allocate(kKiB)), CUDA_ERROR_INVALID_VALUE);
  });
}

TEST_P(Everywhere, EachBlockHasItsOwnRangeAndANewId) {
  run([] {
    std::set<uint64_t> ids;
    for (const Kind& kind : kinds()) {
      kind.allocate(1000);
      for (const size_t bytes : {1000, 1000, 900, 5'000'000, 4'900'000}) {
        const CUdeviceptr block = kind.allocate(bytes);
        const CUdeviceptr inside = block + bytes - 1;
        CUdeviceptr base = 0;
        size_t size = 0;
        OK(cu.MemGetAddressRange(&base, &size, inside));
        REQUIRE(base == block && size == bytes);
        REQUIRE_EQ(attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, inside), block);
        REQUIRE_EQ(attribute<size_t>(CU_POINTER_ATTRIBUTE_RANGE_SIZE, inside), bytes);
        REQUIRE_EQ(cu.MemGetAddressRange(&base, &size, inside + 1), CUDA_ERROR_NOT_FOUND);
        const auto id = attribute<uint64_t>(CU_POINTER_ATTRIBUTE_BUFFER_ID, block);
        REQUIRE(ids.insert(id).second);
        REQUIRE_EQ(attribute<uint64_t>(CU_POINTER_ATTRIBUTE_BUFFER_ID, inside), id);
        OK(kind.free(block));
      }
    }
  });
}

TEST_P(Everywhere, FreedPointerIsUnregistered) {
  run([] {
    for (const Kind& kind : kinds()) {
      const CUdeviceptr block = kind.allocate(4 * kKiB);
      REQUIRE(memory_type(block + 100) != 0);
      OK(kind.free(block));
      REQUIRE(memory_type(block) == 0 && memory_type(block + 100) == 0);
      unsigned type = 0;
      REQUIRE_EQ(cu.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block),
                 CUDA_ERROR_INVALID_VALUE);
    }
  });
}

TEST_P(Everywhere, BlocksNameTheirContextOrPool) {
  run([] {
    CUcontext context = nullptr;
    OK(cu.CtxGetCurrent(&context));
    const CUdeviceptr whole = device_block(kKiB);
    REQUIRE(attribute<CUcontext>(CU_POINTER_ATTRIBUTE_CONTEXT, whole) == context);
    REQUIRE(attribute<CUmemoryPool>(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, whole) == nullptr);
    const CUdeviceptr ordered = async_block(kKiB, nullptr);
    REQUIRE(attribute<CUcontext>(CU_POINTER_ATTRIBUTE_CONTEXT, ordered) == nullptr);
    REQUIRE(attribute<CUmemoryPool>(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, ordered) ==
            default_pool());
    CUmemGenericAllocationHandle handle = 0;
    REQUIRE_EQ(cu.MemRetainAllocationHandle(&handle, pointer_to(ordered)),
               CUDA_ERROR_INVALID_VALUE);
  });
}

TEST(Pointers, AttributeDoesNotOutliveItsBlock) {
  scenario({}, [] {
    for (const Kind& kind : kinds()) {
      const unsigned on = 1;
      const CUdeviceptr marked = kind.allocate(kMiB);
      OK(cu.PointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, marked));
      REQUIRE_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, marked), 1);
      OK(kind.free(marked));
      REQUIRE_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, kind.allocate(kMiB)), 0);
    }
  });
}

TEST(Pointers, SyncMemopsMakesCopiesAndMemsetsOfAnAsyncBlockWait) {
  scenario({}, [] {
    const CUdeviceptr marked = async_block(kMiB, nullptr);
    const CUdeviceptr other = async_block(kMiB, nullptr);
    const auto waits = [&](const std::function<CUresult()>& call) {
      fill(other, kMiB, 1, nullptr, 100);
      OK(call());
      const bool is_done = cu.StreamQuery(nullptr) == CUDA_SUCCESS;
      OK(cu.CtxSynchronize());
      return is_done;
    };
    const unsigned on = 1;
    OK(cu.PointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, marked));
    REQUIRE(waits([&] { return cu.MemsetD8(marked + kKiB, 0, kKiB); }));
    REQUIRE(waits([&] { return cu.MemcpyDtoD(other, marked, kKiB); }));
    CUipcMemHandle handle{};
    REQUIRE(cu.IpcGetMemHandle(&handle, other) != CUDA_SUCCESS);
    REQUIRE(!waits([&] { return cu.MemsetD8(other, 0, kKiB); }));
    CUDA_POINTER_ATTRIBUTE_P2P_TOKENS tokens{};
    const bool has_tokens =
        cu.PointerGetAttribute(&tokens, CU_POINTER_ATTRIBUTE_P2P_TOKENS, other) == CUDA_SUCCESS;
    REQUIRE_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, other) == 1, has_tokens);
    REQUIRE_EQ(waits([&] { return cu.MemsetD8(other, 0, kKiB); }), has_tokens);
  });
}

TEST_P(Everywhere, IpcWorksOrOneMessageNamesTheSetting) {
  const bool works = !is("Arena") && !is("DriverPool");
  const Outcome outcome = run([&] {
    for (int round = 0; round < 2; ++round) {
      const CUdeviceptr block = device_block(kMiB);
      CUipcMemHandle handle;
      REQUIRE_EQ(cu.IpcGetMemHandle(&handle, block),
                 works ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
      OK(cu.MemFree(block));
    }
  });
  if (works) {
    EXPECT_EQ(outcome.number("/totals/hits"), 0) << "an exported block must not be used again";
  } else {
    EXPECT_NE(outcome.errors.find(is("Arena") ? "GPUMEM_USE_VMM" : "GPUMEM_USE_ASYNC"),
              std::string::npos);
  }
  EXPECT_EQ(std::count(outcome.errors.begin(), outcome.errors.end(), '\n'), works ? 0 : 1);
}

TEST_P(Everywhere, AfterAFaultCallsGiveTheDriversError) {
  run([] {
    CUstream stream = new_stream();
    std::vector<CUdeviceptr> blocks;
    for (const Kind& kind : kinds()) {
      blocks.push_back(kind.allocate(kMiB));
      OK(kind.free(kind.allocate(kMiB)));
    }
    on_gpu() ? fill(8, kKiB, 1, stream) : sim->fault();
    const CUresult error = cu.StreamSynchronize(stream);
    REQUIRE_EQ(error, CUDA_ERROR_ILLEGAL_ADDRESS);
    CUdeviceptr block = 0;
    void* pointer = nullptr;
    REQUIRE_EQ(cu.MemAlloc(&block, kMiB), error);
    REQUIRE_EQ(cu.MemAllocAsync(&block, kMiB, nullptr), error);
    REQUIRE_EQ(cu.MemHostAlloc(&pointer, kMiB, 0), error);
    for (size_t i = 0; i < blocks.size(); ++i) REQUIRE_EQ(kinds()[i].free(blocks[i]), error);
  });
}

TEST(Pointers, PinnedBlocksAreKeptApartByFlags) {
  const Outcome outcome = scenario({}, [] {
    for (const unsigned flags :
         {CU_MEMHOSTALLOC_WRITECOMBINED, 0, CU_MEMHOSTALLOC_WRITECOMBINED, 0}) {
      int* block = pinned_block(kMiB, flags);
      unsigned seen = 0;
      OK(cu.MemHostGetFlags(&seen, block));
      REQUIRE_EQ(seen & CU_MEMHOSTALLOC_WRITECOMBINED, flags);
      OK(cu.MemFreeHost(block));
      REQUIRE_EQ(cu.MemHostGetFlags(&seen, block), CUDA_ERROR_INVALID_VALUE);
    }
  });
  EXPECT_EQ(outcome.number("/pinned/hits"), 2);
}

TEST_P(Everywhere, FillSetsEveryNewBlock) {
  for (const int word : {0, -1}) {
    run(
        [&] {
          for (const Kind& kind : kinds()) {
            for (int round = 0; round < 2; ++round) {
              const CUdeviceptr block = kind.allocate(64 * kKiB);
              REQUIRE(holds(block, 64 * kKiB, word));
              slow_fill(block, 64 * kKiB, 5);
              OK(kind.free(block));
            }
          }
        },
        {word == 0 ? "GPUMEM_FILL=zero" : "GPUMEM_FILL=poison"});
  }
}

}  // namespace
}  // namespace gpumem::test
