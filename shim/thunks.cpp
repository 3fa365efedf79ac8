#include "shim/thunks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <string>

#include "shim/active_process.h"

extern "C" [[gnu::visibility("hidden")]] char gpumem_thunks[];  // In thunks.S.

namespace gpumem {
namespace {

// What one thunk stands for. `function` is stored last, before the thunk is handed out.
struct Thunk {
  std::atomic<void*> function{nullptr};
  void* hook = nullptr;
  CallerTest is_behind_hooks = nullptr;
  const std::string* why = nullptr;  // For an unknown function. Never deleted.
  std::atomic<bool> reported{false};
};

constinit std::array<Thunk, GPUMEM_THUNK_COUNT> thunks;
constinit std::atomic<size_t> thunks_taken{0};

void* thunk_code(size_t index) { return gpumem_thunks + index * GPUMEM_THUNK_BYTES; }

void* new_thunk(void* function, void* hook, CallerTest is_behind_hooks, const std::string* why) {
  const size_t index = thunks_taken++;
  if (index >= thunks.size()) {
    note_bypass("the driver has too many functions that gpumem does not know");
    return function;
  }
  thunks[index].hook = hook;
  thunks[index].is_behind_hooks = is_behind_hooks;
  thunks[index].why = why;
  thunks[index].function = function;
  return thunk_code(index);
}

}  // namespace

void* thunk_for_unknown(std::string_view description, void* function) {
  // Each copy of cudart in the process asks again.
  const size_t taken = std::min(thunks_taken.load(), thunks.size());
  for (size_t index = 0; index < taken; ++index) {
    if (thunks[index].function == function && thunks[index].hook == nullptr) {
      return thunk_code(index);
    }
  }
  return new_thunk(function, nullptr, nullptr,
                   new std::string("the program called " + std::string(description) +
                                   ", which gpumem does not know"));
}

void* thunk_for_hook(void* hook, void* function, CallerTest is_behind_hooks) {
  return new_thunk(function, hook, is_behind_hooks, nullptr);
}

// Called by every thunk, with its own address. Returns where it should jump.
extern "C" void* gpumem_route_thunk(const char* code, const void* caller) {
  Thunk& thunk = thunks[(code - gpumem_thunks) / GPUMEM_THUNK_BYTES];
  void* function = thunk.function;
  if (thunk.hook != nullptr) return thunk.is_behind_hooks(caller) ? function : thunk.hook;
  if (!thunk.reported) {
    note_bypass(thunk.why->c_str());
    thunk.reported = true;  // Only now, so that no other thread's call overtakes.
  }
  return function;
}

}  // namespace gpumem
