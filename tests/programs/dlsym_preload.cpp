// Another preload. It wraps dlsym, and hands out its own cuMemAlloc, as tools that share a GPU do.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>

static decltype(&cuMemAlloc) drivers_allocate = nullptr;

static CUresult allocate(CUdeviceptr* address, size_t bytes) {
  std::puts("wrapped");
  return drivers_allocate(address, bytes);
}

extern "C" void* dlsym(void* handle, const char* symbol) noexcept {
  void* own = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (own == nullptr) own = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  void* found = reinterpret_cast<decltype(&dlsym)>(own)(handle, symbol);
  if (found == nullptr || handle == RTLD_NEXT || std::strcmp(symbol, "cuMemAlloc_v2") != 0) {
    return found;
  }
  drivers_allocate = reinterpret_cast<decltype(&cuMemAlloc)>(found);
  return reinterpret_cast<void*>(&allocate);
}
