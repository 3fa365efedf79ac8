// What a program can see of a block, and the codes that wrong calls get.
#pragma once

#include <cstdint>
#include <set>

#include "tests/gpu/conformance/case.cuh"

namespace gpumem::test {

inline CUdeviceptr address_of(const void* block) { return reinterpret_cast<CUdeviceptr>(block); }

CASE(each_free_takes_every_kind_of_block) {
  cudaStream_t stream = new_stream();
  OK(cudaFreeAsync(device_block(kMiB), stream));
  int* from_pool = async_block(kMiB, stream);
  OK(cudaStreamSynchronize(stream));
  OK(cudaFree(from_pool));
  void* managed = nullptr;
  OK(cudaMallocManaged(&managed, kMiB));
  OK(cudaFree(managed));
}

CASE(blocks_and_rows_are_aligned_for_textures) {
  constexpr size_t kAlignment = 512;
  for (const size_t bytes : {1, 99, 300, 513, 5000, 999'999})
    REQUIRE_EQ(address_of(device_block(bytes)) % kAlignment, 0);
  void* image = nullptr;
  size_t pitch = 0;
  OK(cudaMallocPitch(&image, &pitch, 900, 35));
  REQUIRE_EQ(pitch, 2 * kAlignment);
  REQUIRE_EQ(address_of(image) % kAlignment, 0);
  OK(cudaMemset2D(image, pitch, 0, 900, 35));
  OK(cudaFree(image));
}

CASE(empty_and_impossible_sizes_get_the_drivers_codes) {
  void* block = &block;
  OK(cudaMalloc(&block, 0));
  REQUIRE(block == nullptr);
  OK(cudaFree(nullptr));
  // Rounding up would wrap either of these around to a small size.
  for (const size_t bytes : {SIZE_MAX, SIZE_MAX - 300}) {
    REQUIRE_EQ(cudaMalloc(&block, bytes), cudaErrorMemoryAllocation);
    REQUIRE_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  }
}

CASE(bad_frees_are_refused_and_change_nothing) {
  int* live = device_block(4 * kKiB);
  int* freed = device_block(4 * kKiB);
  REQUIRE_EQ(cudaFree(live + 128), cudaErrorInvalidValue);
  OK(cudaFree(freed));
  cudaPointerAttributes attributes{};
  OK(cudaPointerGetAttributes(&attributes, freed));
  REQUIRE_EQ(attributes.type, cudaMemoryTypeUnregistered);
  REQUIRE_EQ(cudaFree(freed), cudaErrorInvalidValue);
  const std::set<int*> distinct{live, device_block(4 * kKiB), device_block(4 * kKiB)};
  REQUIRE_EQ(distinct.size(), 3);
}

CASE(reused_block_has_its_own_range_and_a_new_id) {
  constexpr size_t kBytes = 1000;
  constexpr size_t kRounds = 5;
  device_block(kBytes);  // A neighbour, which the range must not include.
  std::set<unsigned long long> ids;
  for (size_t round = 0; round < kRounds; ++round) {
    int* block = device_block(kBytes);
    CUdeviceptr start = 0;
    size_t bytes = 0;
    OK(cuMemGetAddressRange(&start, &bytes, address_of(block) + kBytes / 2));
    REQUIRE_EQ(start, address_of(block));
    REQUIRE_EQ(bytes, kBytes);
    unsigned long long id = 0;
    OK(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, start));
    ids.insert(id);
    OK(cudaFree(block));
  }
  REQUIRE_EQ(ids.size(), kRounds);
}

CASE(blocks_work_after_a_device_reset) {
  for (int round = 1; round <= 3; ++round) {
    int* block = device_block(kMiB);
    int* from_pool = async_block(kMiB, nullptr);
    fill(block, kMiB, round);
    fill(from_pool, kMiB, -round);
    REQUIRE(holds(block, kMiB, round) && holds(from_pool, kMiB, -round));
    OK(cudaFreeAsync(from_pool, nullptr));
    OK(cudaFree(block));
    OK(cudaDeviceReset());
  }
}

}  // namespace gpumem::test
