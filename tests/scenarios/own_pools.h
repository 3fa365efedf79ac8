// For scenarios about pools that the program makes.
#pragma once

#include "tests/scenarios/footprint.h"

namespace gpumem::test {

inline constexpr auto kUsed = CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
inline constexpr auto kMostUsed = CU_MEMPOOL_ATTR_USED_MEM_HIGH;
inline constexpr auto kReserved = CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;

inline CUdeviceptr block_from(CUmemoryPool pool, size_t bytes, CUstream stream = nullptr) {
  CUdeviceptr block = 0;
  OK(cu.MemAllocFromPoolAsync(&block, bytes, pool, stream));
  return block;
}

inline void request_from(CUmemoryPool pool, size_t bytes) {
  const CUdeviceptr block = block_from(pool, bytes);
  fill(block, bytes, 1);
  OK(cu.MemFreeAsync(block, nullptr));
  OK(cu.StreamSynchronize(nullptr));
}

inline CUmemoryPool pool_that_keeps(cuuint64_t bytes) {
  CUmemoryPool pool = new_pool();
  OK(cu.MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes));
  return pool;
}

}  // namespace gpumem::test
