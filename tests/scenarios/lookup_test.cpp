// A hook is substituted for the very version and variant that it implements, and for no other.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

struct Row {
  const char* name;
  const char* symbol;
  int version;
  bool per_thread;
};

#define HOOK(name, suffix, version, ...) {#name, #name #suffix, version, false},
#define KNOWN(...)
#define LOOKUP_HOOK(name, suffix, version, ...) {#name, #name #suffix, version, false},
#define HOOK_PT(name, suffix, version, count, handler, per_thread) \
  {#name, #name #suffix, version, false}, {#name, #name #suffix #per_thread, version, true},
constexpr Row kRows[] = {
#include "shim/hooks.def"
};

bool is_gpumems(void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 && std::string_view(info.dli_fname).ends_with("libgpumem.so");
}

// On a GPU, this is what checks the table against the real driver.
TEST(Lookup, BothKindsOfLookupGiveEachHook) {
  bare_scenario({}, [] {
    load_driver();
    int version = 0;
    OK(cu.DriverGetVersion(&version));
    int wrong = 0;
    for (const Row& row : kRows) {
      if (row.version > version) continue;
      void* by_symbol = dlsym(cu.library, row.symbol);
      if (on_gpu() && by_symbol == nullptr &&
          row.name == std::string_view("cuEventCreateFromEGLSync")) {
        continue;  // Only Tegra's driver has it.
      }
      if (is_gpumems(by_symbol) && cu.find(row.name, row.version, row.per_thread) == by_symbol)
        continue;
      std::fprintf(stderr, "%s is not substituted\n", row.symbol);
      ++wrong;
    }
    REQUIRE_EQ(wrong, 0);
  });
}

TEST(Lookup, OtherVersionsAndNamesGetNoHook) {
  NEEDS_SIMULATOR();
  bare_scenario({}, [] {
    load_driver();
    REQUIRE(is_gpumems(cu.find("cuMemAlloc", 13000)));
    for (void* other : {cu.find("cuMemAlloc", 2000), cu.find("cuDeviceGetCount", 13000),
                        dlsym(cu.library, "cuMemAlloc")}) {
      REQUIRE(other != nullptr && !is_gpumems(other));
    }
    // A version that the table lacks gets one thunk, however it is found.
    void* unknown = cu.find("cuMemAlloc", 99000);
    REQUIRE(is_gpumems(unknown) && unknown != cu.find("cuMemAlloc", 13000));
    REQUIRE(unknown == dlsym(cu.library, "cuMemAlloc_v9"));
    REQUIRE(cu.find("cuMemAllocAsync", 11000) == nullptr);
    REQUIRE(dlerror() == nullptr);
    REQUIRE(dlsym(cu.library, "cuNoSuchFunction") == nullptr && dlerror() != nullptr);
  });
}

}  // namespace
}  // namespace gpumem::test
