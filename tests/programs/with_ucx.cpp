// with_ucx FOLDER
//
// Has the UCX in FOLDER watch GPU memory, and checks that it hears of each call exactly once.
#include <dlfcn.h>

#include <string>

#include "tests/programs/loop.h"

namespace {

// From UCX's ucm.h.
constexpr int kAllocated = 1 << 20;
constexpr int kFreed = 1 << 21;
struct Event {
  CUdeviceptr address;
  size_t bytes;
};
using Handler = void (*)(int kind, const Event*, void*);

int heard = 0;
int last_kind = 0;
Event last{};

void hear(int kind, const Event* event, void* /*argument*/) {
  ++heard;
  last_kind = kind;
  last = *event;
}

void require_event(CUresult result, int kind, const CUdeviceptr& address) {
  OK(result);
  REQUIRE_EQ(heard, 1);
  REQUIRE_EQ(last_kind, kind);
  REQUIRE_EQ(last.address, address);
  heard = 0;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::string folder = arguments[1];
  void* ucx = dlopen((folder + "/libucs.so.0").c_str(), RTLD_NOW | RTLD_GLOBAL);
  REQUIRE(ucx != nullptr);
  CUcontext context = nullptr;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  const auto set_handler =
      reinterpret_cast<int8_t (*)(int, int, Handler, void*)>(dlsym(ucx, "ucm_set_event_handler"));
  OK(set_handler(kAllocated | kFreed, 0, hear, nullptr));
  heard = 0;  // It reports what is already mapped.
  for (int round = 0; round < 100; ++round) {
    CUdeviceptr block = 0;
    size_t pitch = 0;
    require_event(cuMemAlloc(&block, 1000), kAllocated, block);
    require_event(cuMemFree(block), kFreed, block);
    require_event(cuMemAllocPitch(&block, &pitch, 100, 100, 4), kAllocated, block);
    require_event(cuMemFree(block), kFreed, block);
    require_event(cuMemAllocAsync(&block, 1000, nullptr), kAllocated, block);
    require_event(cuMemFreeAsync(block, nullptr), kFreed, block);
  }
}
