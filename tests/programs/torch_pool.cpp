// Stands in for PyTorch's libc10_cuda.so, or with PROFILER for its libc10.so.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdint>
#include <map>

#include "tools/sim/control.h"

// NOLINTBEGIN(readability-identifier-naming): these are PyTorch's names.
namespace c10 {

struct Device {
  int8_t type;
  int8_t index;
};
void reportMemoryUsageToProfiler(void* address, int64_t change, size_t live, size_t held,
                                 Device device);
void reportOutOfMemoryToProfiler(int64_t bytes, size_t live, size_t held, Device device);

namespace cuda {
struct MemPool {
  static uint64_t uid_;
};
}  // namespace cuda

}  // namespace c10

#ifdef PROFILER

namespace {
int heard = 0;
}

void c10::reportMemoryUsageToProfiler(void* /*address*/, int64_t /*change*/, size_t /*live*/,
                                      size_t /*held*/, Device /*device*/) {
  ++heard;
}
void c10::reportOutOfMemoryToProfiler(int64_t /*bytes*/, size_t /*live*/, size_t /*held*/,
                                      Device /*device*/) {
  ++heard;
}
extern "C" int calls_heard_by_profiler() { return heard; }

#else

namespace {

constexpr c10::Device kCard{1, 0};
std::multimap<int64_t, CUdeviceptr> idle;  // Each segment has one tensor of half its size.

void* as_pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }  // NOLINT

// PyTorch's pool is several calls deep, and gpumem counts on that.
CUresult new_segment(CUdeviceptr& address, int64_t bytes,
                     int depth = 3) {  // NOLINT(misc-no-recursion)
  return depth == 0 ? cuMemAlloc(&address, bytes) : new_segment(address, bytes, depth - 1);
}

}  // namespace

uint64_t c10::cuda::MemPool::uid_ = 1;
extern "C" void use_private_pool() { ++c10::cuda::MemPool::uid_; }

extern "C" void empty_cache() {
  for (; !idle.empty(); idle.erase(idle.begin())) cuMemFree(idle.begin()->second);
}

// As PyTorch does, it empties its pool after a failure and tries once more, but not in a private
// pool.
extern "C" CUdeviceptr new_tensor(int64_t bytes) {
  CUdeviceptr address = 0;
  if (const auto found = idle.extract(bytes)) {
    address = found.mapped();
  } else if (new_segment(address, 2 * bytes) != CUDA_SUCCESS) {
    empty_cache();
    if (c10::cuda::MemPool::uid_ > 1 || new_segment(address, 2 * bytes) != CUDA_SUCCESS) {
      c10::reportOutOfMemoryToProfiler(bytes, 0, 0, kCard);
      return 0;
    }
  }
  c10::reportMemoryUsageToProfiler(as_pointer(address), bytes, 0, 0, kCard);
  return address;
}

extern "C" CUresult allocate_without_pool(int mebibytes) {
  CUdeviceptr address = 0;
  return cuMemAlloc(&address, int64_t{mebibytes} << 20);
}

extern "C" void slow_down_mapping() {
  reinterpret_cast<decltype(&gpusim_controls)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "gpusim_controls"))()
      ->slow_down("cuMemMap", 5);
}

extern "C" void refuse_tensor(int bytes) { c10::reportOutOfMemoryToProfiler(bytes, 0, 0, kCard); }

extern "C" void pin(int bytes) {
  void* block = nullptr;
  cuMemAllocHost(&block, bytes);
}

extern "C" void delete_tensor(CUdeviceptr address, int64_t bytes) {
  idle.emplace(bytes, address);
  c10::reportMemoryUsageToProfiler(as_pointer(address), -bytes, 0, 0, kCard);
}

#endif
// NOLINTEND(readability-identifier-naming)
