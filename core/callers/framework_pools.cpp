#include "core/callers/framework_pools.h"

#include <unwind.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "core/os/loaded_object.h"
#include "core/os/modules.h"

namespace gpumem {
namespace {

constexpr int kMostCallers = 48;

// CuPy reaches cudaMalloc through the same module with its pool and without, and exports no
// names. CuPy 14 has 13 frames there with its pool, and 6 to 8 without.
constexpr int kCupyFramesWithPool = 11;

// PyTorch's pool can be switched off while the program runs. In 2.11, libc10_cuda.so has 4 frames
// or more with it, and 1 without.
constexpr int kTorchFramesWithPool = 3;

constinit std::atomic<bool> seen_framework_pool{false};

// PyTorch reads the variable only once too.
bool torch_has_pool() {
  static const bool has_pool = std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING") == nullptr;
  return has_pool;
}

// The number that PyTorch will give its next MemPool or graph_pool_handle(). It starts at 1.
const std::atomic<uint64_t>* find_next_private_pool() {
  const void* found = nullptr;
  LoadedObject::for_each([&](const LoadedObject& object) {
    if (found == nullptr && object.soname() == "libc10_cuda.so")
      found = object.definition("_ZN3c104cuda7MemPool4uid_E");
    if (found == nullptr && object.soname() == "libtorch_cuda.so")
      found = object.definition("_ZN2at4cuda7MemPool4uid_E");
  });
  return static_cast<const std::atomic<uint64_t>*>(found);
}

struct CallerSearch {
  const char* gpumem = module_at(reinterpret_cast<void*>(&calling_pool)).name;
  int frames = 0;
  int cupy_frames = 0;
  int torch_frames = 0;
  CallingPool pool = CallingPool::kNone;

  // Returns whether to go on to the frame's caller.
  bool visit(const char* module) {
    if (module == nullptr || ++frames > kMostCallers) return false;
    if (module == gpumem) return pool == CallingPool::kNone;
    const auto is = [name = std::string_view(module)](std::string_view part) {
      return name.find(part) != std::string_view::npos;
    };
    if (is("/libc10_cuda.so")) ++torch_frames;
    if (pool == CallingPool::kTorch) return is("/libc10_cuda.so");
    if (is("/cupy/cuda/memory.")) ++cupy_frames;
    if (cupy_frames >= kCupyFramesWithPool) pool = CallingPool::kCupy;
    if (is("/libc10_cuda.so") && torch_has_pool()) pool = CallingPool::kTorch;
    if (is("/cupy/cuda/pinned_memory.") || is("/libtorch_cuda.so")) pool = CallingPool::kPinned;
    // The interpreter, which may be the program itself, comes between the module's frames.
    const bool in_cupy =
        is("/cupy_backends/") ||
        (cupy_frames > 0 && (is("/cupy/cuda/") || is("/libpython") || *module == '\0'));
    if (pool == CallingPool::kTorch) return true;
    return pool == CallingPool::kNone && (is("/libcudart") || in_cupy);
  }
};

CallerSearch search_callers() {
  CallerSearch search;
  const auto step = [](_Unwind_Context* frame, void* self) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const Module module = module_at(reinterpret_cast<void*>(_Unwind_GetIP(frame)));
    return static_cast<CallerSearch*>(self)->visit(module.name) ? _URC_NO_REASON
                                                                : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(step, &search);
  if (search.pool != CallingPool::kNone) seen_framework_pool = true;
  return search;
}

}  // namespace

CallingPool calling_pool() { return search_callers().pool; }

bool caller_retries_after_failure() {
  const CallerSearch search = search_callers();
  if (search.pool != CallingPool::kTorch) return search.pool == CallingPool::kCupy;
  if (search.torch_frames < kTorchFramesWithPool) return false;
  static const std::atomic<uint64_t>* const next_private_pool = find_next_private_pool();
  return next_private_pool == nullptr || *next_private_pool <= 1;
}

bool has_seen_framework_pool() { return seen_framework_pool; }

}  // namespace gpumem
