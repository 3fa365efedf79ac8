// Programs for which runtime_test.cpp reads gpumem's report, or that need a build of their own.
// Runs the one that its argument names. Plain CUDA passes them too.
#include <map>
#include <string>

#include "tests/gpu/helpers.cuh"

namespace {

using gpumem::kKiB;
using gpumem::kMiB;
using namespace gpumem::test;

void loop() {
  for (int round = 0; round < 100; ++round) {
    int* block = nullptr;
    size_t pitch = 0;
    OK(cudaFree(device_block(kMiB)));
    OK(cudaMallocPitch(&block, &pitch, 1000, 100));
    OK(cudaMemset2D(block, pitch, 0, 1000, 100));
    OK(cudaFree(block));
    OK(cudaMallocAsync(&block, kMiB, nullptr));
    fill(block, kKiB, round);
    REQUIRE(holds(block, kKiB, round));
    OK(cudaFreeAsync(block, nullptr));
  }
}

// Arrays, a larger stack and a kernel's first launch all need what was just freed.
void freed_memory_serves_other_uses() {
  const auto fill_cache = [] { OK(cudaFree(device_block(free_bytes() - 16 * kMiB))); };
  fill_cache();
  cudaArray_t array = nullptr;
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float4>();
  OK(cudaMallocArray(&array, &format, 8192, 8192));
  fill_cache();
  OK(cudaDeviceSetLimit(cudaLimitStackSize, 8 * kKiB));
  fill_cache();
  load_kernel();
  OK(cudaGetLastError());
}

#ifdef WITH_MANAGED_VARIABLE
__managed__ int managed_word = 0;

void free_waits_before_a_managed_variable_is_read() {
  load_kernel();
  int* block = device_block(kMiB);
  fill(&managed_word, sizeof(int), 4, nullptr, kSlowMs);
  OK(cudaFree(block));
  REQUIRE_EQ(managed_word, 4);
}
#endif

void idle_memory_goes_back() {
  OK(cudaFree(device_block(100 * kMiB)));
  int* block = nullptr;
  OK(cudaMallocAsync(&block, 100 * kMiB, cudaStreamPerThread));
  OK(cudaFreeAsync(block, cudaStreamPerThread));
  OK(cudaMallocHost(&block, kMiB));
  OK(cudaFreeHost(block));
  usleep(500'000);
}

void overrun() {
  OK(cudaFree(device_block(2 * kKiB)));
  fill(device_block(1100) + 275, sizeof(int), 1);
  cudaDeviceSynchronize();
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> cases{
      {"loop", loop},
      {"freed_memory_serves_other_uses", freed_memory_serves_other_uses},
#ifdef WITH_MANAGED_VARIABLE
      {"managed_variable", free_waits_before_a_managed_variable_is_read},
#endif
      {"idle_memory_goes_back", idle_memory_goes_back},
      {"overrun", overrun}};
  REQUIRE(argc == 2 && cases.count(argv[1]) == 1);
  cases.at(argv[1])();
}
