// Memory that the program makes with cuMemCreate counts like any other.
#include <fstream>

#include "tests/support/scenario.h"
#include "tools/analysis/analysis.h"

namespace gpumem::test {
namespace {

constexpr size_t kPiece = 8 * kMiB;

CUmemGenericAllocationHandle new_memory() {
  const CUmemAllocationProp properties = device_memory_properties();
  CUmemGenericAllocationHandle handle = 0;
  OK(cu.MemCreate(&handle, kPiece, &properties, 0));
  return handle;
}

CUdeviceptr map_somewhere(CUmemGenericAllocationHandle handle) {
  CUdeviceptr address = 0;
  OK(cu.MemAddressReserve(&address, kPiece, 0, 0, 0));
  OK(cu.MemMap(address, kPiece, 0, handle, 0));
  return address;
}

TEST(MappedMemory, IsLiveUntilItsLastHandleAndMappingAreGone) {
  const Scratch folder;
  const Outcome outcome = scenario({"GPUMEM_TRACE=" + folder / "trace"}, [] {
    // Gone: never mapped; and retained, as NCCL does to free it.
    OK(cu.MemRelease(new_memory()));
    CUmemGenericAllocationHandle handle = new_memory();
    CUdeviceptr address = map_somewhere(handle);
    OK(cu.MemRetainAllocationHandle(&handle, pointer_to(address + 100)));
    OK(cu.MemRelease(handle));
    OK(cu.MemUnmap(address, kPiece));
    OK(cu.MemRelease(handle));

    // Live: by a second mapping; and by its first handle.
    address = map_somewhere(handle = new_memory());
    map_somewhere(handle);
    OK(cu.MemRelease(handle));
    OK(cu.MemUnmap(address, kPiece));
    address = map_somewhere(handle = new_memory());
    OK(cu.MemRetainAllocationHandle(&handle, pointer_to(address)));
    OK(cu.MemRelease(handle));
    OK(cu.MemUnmap(address, kPiece));
  });
  EXPECT_EQ(outcome.number("/devices/0/calls/mem_create"), 4);
  EXPECT_EQ(outcome.number("/devices/0/calls/mem_release"), 2);
  EXPECT_EQ(outcome.number("/devices/0/hits"), 0);
  EXPECT_EQ(outcome.number("/devices/0/live_bytes"), 2 * kPiece);
  EXPECT_EQ(outcome.number("/devices/0/peak_held_bytes"), 2 * kPiece);
  std::ifstream file(folder / "trace");
  const Report traced = analyse(*read_trace(file));
  EXPECT_EQ(traced.notes, std::vector<std::string>());
  EXPECT_EQ(traced.totals().allocations, 4);
  EXPECT_EQ(traced.totals().live_bytes, 2 * kPiece);
}

TEST(MappedMemory, HasCallSites) {
  const Outcome outcome = scenario({"GPUMEM_BACKTRACE=1"}, [] { new_memory(); });
  EXPECT_EQ(outcome.number("/sites/0/live_bytes"), kPiece);
}

}  // namespace
}  // namespace gpumem::test
