// A library that uses CUDA. FIND names the way in which it reaches the driver. Its constructor
// allocates a block, which the program will free.
#include <cuda.h>
#include <dlfcn.h>

#include "tests/support/require.h"

#define QUOTE(symbol) #symbol
#define AS(function, address) reinterpret_cast<decltype(&(function))>(address)
#define LINKED(function) function
// The compiler must leave the address in a table that the loader fills in.
#define FROM_TABLE(function)                   \
  [] {                                         \
    static auto* volatile entry = &(function); \
    return entry;                              \
  }()
#define LIKE_CUDART(function) AS(function, like_cudart(#function))
#define BY_DLVSYM(function) AS(function, with_glibcs_dlsym(QUOTE(function)))
#define BY_NEXT(function) AS(function, dlsym(RTLD_NEXT, QUOTE(function)))

namespace {

void* libcuda() { return dlopen("libcuda.so.1", RTLD_NOW); }

[[maybe_unused]] void* like_cudart(const char* name) {
  void* function = nullptr;
  AS(cuGetProcAddress, dlsym(libcuda(), "cuGetProcAddress_v2"))(name, &function, 13000, 0, nullptr);
  return function;
}

[[maybe_unused]] void* with_glibcs_dlsym(const char* symbol) {
  void* own = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
  if (own == nullptr) own = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.17");
  return AS(dlsym, own)(libcuda(), symbol);
}

CUdeviceptr constructors_block = 0;

[[gnu::constructor]] void allocate_at_load() {
  CUcontext context = nullptr;
  OK(FIND(cuInit)(0));
  OK(FIND(cuDevicePrimaryCtxRetain)(&context, 0));
  OK(FIND(cuCtxSetCurrent)(context));
  OK(FIND(cuMemAllocAsync)(&constructors_block, 1000, nullptr));
}

}  // namespace

// Frees the program's block, and gives it the constructor's.
extern "C" CUdeviceptr plugin_swap(CUdeviceptr block) {
  OK(FIND(cuMemFreeAsync)(block, nullptr));
  return constructors_block;
}
