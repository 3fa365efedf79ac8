// Libraries that the program opens for itself.
#pragma once

#include <dlfcn.h>
#include <filesystem>
#include <thread>

#include "tests/gpu/conformance/case.cuh"

namespace gpumem::test {

// The path is relative to this program's folder.
inline void* open_library(const char* path, int flags) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  void* library = dlopen((folder / path).c_str(), flags);
  REQUIRE(library != nullptr);
  return library;
}

inline int* block_for_worker = nullptr;

// Called by libin_constructor.so, under the loader's lock. The worker makes the process's first
// calls of these functions.
extern "C" void run_in_constructor() {
  std::thread([] {
    OK(cudaMemsetAsync(block_for_worker, 0, kKiB));
    OK(cudaStreamSynchronize(nullptr));
  }).join();
}

CASE(plugins_constructor_may_wait_for_a_worker) {
  load_kernel();
  block_for_worker = device_block(kKiB);
  fill(block_for_worker, kKiB, 1);
  alarm(10);
  open_library("programs/libin_constructor.so", RTLD_NOW);
  REQUIRE(holds(block_for_worker, kKiB, 0));
}

CASE(deep_bound_library_may_free_the_programs_async_block) {
  cudaStream_t stream = new_stream();
  int* block = async_block(kMiB, stream);
  void* plugin = open_library("plugin.so", RTLD_NOW | RTLD_DEEPBIND);
  const auto free_async =
      reinterpret_cast<cudaError_t (*)(void*, cudaStream_t)>(dlsym(plugin, "plugin_free_async"));
  OK(free_async(block, stream));
  OK(cudaDeviceSynchronize());
}

}  // namespace gpumem::test
