// Memory that the program has freed is there for any use. The card must have no other user.
#pragma once

#include <cstdint>

#include "tests/gpu/conformance/case.cuh"

namespace gpumem::test {

CASE(freed_memory_is_reported_as_free) {
  const size_t percent = free_bytes() / 100;
  OK(cudaFree(device_block(80 * percent)));
  REQUIRE(free_bytes() > 95 * percent);
  device_block(90 * percent);
}

CASE(freed_memory_serves_a_physical_allocation) {
  constexpr size_t kPage = 2 * kMiB;
  const size_t bytes = free_bytes() / kPage * 4 / 5 * kPage;
  OK(cudaFree(device_block(bytes)));
  CUmemAllocationProp on_device{};
  on_device.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  on_device.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle handle = 0;
  OK(cuMemCreate(&handle, bytes, &on_device, 0));
  OK(cudaGetLastError());
}

// A pool that cut the small blocks out of the large ones could give none of those back.
CASE(small_live_blocks_do_not_hold_on_to_freed_memory) {
  const size_t tenth = free_bytes() / 10;
  for (size_t tenths = 1; tenths < 9; ++tenths) {
    OK(cudaFree(device_block(tenths * tenth)));
    device_block(3 * kMiB);
  }
  device_block(9 * tenth);
}

CASE(pool_that_the_program_made_current_is_used) {
  cudaMemPoolProps on_device{};
  on_device.allocType = cudaMemAllocationTypePinned;
  on_device.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  OK(cudaMemPoolCreate(&pool, &on_device));
  OK(cudaDeviceSetMemPool(0, pool));
  async_block(6 * kMiB, nullptr);
  uint64_t used = 0;
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
  REQUIRE_EQ(used, 6 * kMiB);
}

}  // namespace gpumem::test
