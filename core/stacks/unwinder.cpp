#include "core/stacks/unwinder.h"

#include <dlfcn.h>

#include "core/base/system_calls.h"
#include "core/stacks/symbolizer.h"

namespace gpumem {
namespace {

constexpr size_t kMostFrames = 1024;
constexpr size_t kWord = sizeof(uintptr_t);
constexpr size_t kMostSavedRegisters = 6;
#ifdef __x86_64__
constexpr bool kIsX86 = true;
#else
constexpr bool kIsX86 = false;
#endif
constexpr int kFramePointerRegister = kIsX86 ? 6 : 29;  // As DWARF numbers rbp and x29.

template <typename Function>
void look_up_in(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
}

}  // namespace

// Follows the unwinder from each frame to its caller. It allocates nothing meanwhile, since an
// exception must not pass through the unwinder.
struct Unwinder::Walk {
  const Unwinder& unwinder;
  uintptr_t floor;                    // The stack pointer of the last frame.
  uintptr_t frame_pointer = 0;        // That frame's.
  uintptr_t frame_pointer_place = 0;  // Where its callees saved that, or 0.
  bool linked = true;
  RawStack stack{};

  static const uintptr_t* word_at(uintptr_t place) {
    return reinterpret_cast<const uintptr_t*>(place);  // NOLINT(performance-no-int-to-ptr)
  }

  [[gnu::no_sanitize_address]] bool frame_holds(uintptr_t top, uintptr_t place,
                                                uintptr_t value) const {
    return place >= floor && place < top && *word_at(place) == value;
  }

  // Notes the links in the last frame, which ends at `top`.
  void link(uintptr_t top, uintptr_t return_address, uintptr_t callers_frame_pointer) {
    if (!stack.links.empty() && frame_pointer >= floor && frame_pointer < top) {
      linked &= frame_pointer_place != 0;
      stack.links.push_back({word_at(frame_pointer_place), frame_pointer});
    }
    const uintptr_t place = kIsX86 ? top - kWord : frame_pointer + kWord;
    linked &= frame_holds(top, place, return_address);
    stack.links.push_back({word_at(place), return_address});
    if (callers_frame_pointer == frame_pointer) return;
    // Registers are saved just below the return address.
    frame_pointer_place = 0;
    for (size_t i = 1; i <= kMostSavedRegisters && frame_pointer_place == 0; ++i) {
      if (frame_holds(top, place - i * kWord, callers_frame_pointer))
        frame_pointer_place = place - i * kWord;
    }
  }

  static _Unwind_Reason_Code step(_Unwind_Context* context, void* self) {
    Walk& walk = *static_cast<Walk*>(self);
    int interrupted = 0;
    const uintptr_t address = walk.unwinder.return_address_(context, &interrupted);
    walk.linked &= interrupted == 0;  // A signal's handler may be on another stack.
    if (address == 0) return _URC_END_OF_STACK;
    const uintptr_t top = walk.unwinder.stack_pointer_(context);
    const uintptr_t pointer = walk.unwinder.register_value_(context, kFramePointerRegister);
    if (top > walk.floor || !walk.stack.addresses.empty()) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      walk.stack.addresses.push_back(reinterpret_cast<void*>(address));
      walk.stack.bottoms.push_back(top);
      if (walk.linked) walk.link(top, address, pointer);
      walk.floor = top;
    }
    walk.frame_pointer = pointer;
    return walk.stack.addresses.size() < kMostFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
  }
};

Unwinder::Unwinder() {
  const OwnSystemCalls own;
  // The system's copy comes before the one linked in: it knows the frames that a JIT compiler has
  // registered, and was built for this glibc.
  if (void* library = dlopen("libgcc_s.so.1", RTLD_NOW | RTLD_LOCAL)) {
    look_up_in(library, "_Unwind_Backtrace", backtrace_);
    look_up_in(library, "_Unwind_GetIPInfo", return_address_);
    look_up_in(library, "_Unwind_GetCFA", stack_pointer_);
    look_up_in(library, "_Unwind_GetGR", register_value_);
  }
  dlerror();
  Symbolizer::load_library();
}

RawStack Unwinder::capture(const void* floor) const {
  Walk walk{*this, reinterpret_cast<uintptr_t>(floor)};
  walk.stack.addresses.reserve(kMostFrames);
  walk.stack.bottoms.reserve(kMostFrames);
  walk.stack.links.reserve(2 * kMostFrames);
  backtrace_(Walk::step, &walk);
  if (!walk.linked) walk.stack.links.clear();
  return std::move(walk.stack);
}

}  // namespace gpumem
