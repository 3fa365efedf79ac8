// A library that leaves CUDA to another: one that it links, or with OPENS, one that it opens by a
// name that only its own search path can find.
#include <cuda.h>
#include <dlfcn.h>

#include "tests/support/require.h"

#ifdef OPENS
static void* const inner = dlopen(OPENS, RTLD_LAZY | RTLD_DEEPBIND);

extern "C" CUdeviceptr plugin_swap(CUdeviceptr block) {
  REQUIRE(inner != nullptr);
  return reinterpret_cast<decltype(&plugin_swap)>(dlsym(inner, "plugin_swap"))(block);
}
#endif
