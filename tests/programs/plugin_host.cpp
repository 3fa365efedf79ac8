// plugin_host PLUGIN WORD...
//
// Opens a plugin, swaps async blocks with it, and runs the usual loop. The words are `deep`, `now`,
// `late` to start CUDA first, `namespace` to also use dlmopen, and `sealed` to have the system
// refuse to make memory writable.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cerrno>
#include <set>
#include <string>

#include "tests/programs/loop.h"

#define QUOTE(symbol) #symbol
#define LOOKED_UP(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), QUOTE(function)))

static bool sealed = false;

// Libraries call this in place of glibc's, as if a security policy were in force.
extern "C" int mprotect(void* start, size_t bytes, int protection) noexcept {
  Dl_info object{};
  if (sealed && (protection & PROT_WRITE) != 0 && dladdr(start, &object) != 0) {
    errno = EACCES;
    return -1;
  }
  return static_cast<int>(syscall(SYS_mprotect, start, bytes, protection));
}

int main(int count, char** arguments) {
  const std::set<std::string> words(arguments + 2, arguments + count);
  sealed = words.contains("sealed");
  if (words.contains("late")) OK(LOOKED_UP(cuInit)(0));
  if (words.contains("namespace")) REQUIRE(dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW) != nullptr);
  void* plugin = dlopen(arguments[1], (words.contains("now") ? RTLD_NOW : RTLD_LAZY) |
                                          (words.contains("deep") ? RTLD_DEEPBIND : 0));
  REQUIRE(plugin != nullptr);
  const auto swap = reinterpret_cast<CUdeviceptr (*)(CUdeviceptr)>(dlsym(plugin, "plugin_swap"));
  CUdeviceptr own = 0;
  OK(LOOKED_UP(cuMemAllocAsync)(&own, 1000, nullptr));
  OK(LOOKED_UP(cuMemFreeAsync)(swap(own), nullptr));
  GPUMEM_TEST_LOOP(LOOKED_UP);
}
