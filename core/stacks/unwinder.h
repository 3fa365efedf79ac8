// The calling thread's stack, as return addresses.
#pragma once

#include <unwind.h>

#include <cstdint>
#include <vector>

namespace gpumem {

// The return addresses of a stack's innermost frames.
struct RawStack {
  struct Word {
    const uintptr_t* place;
    uintptr_t value;
  };

  std::vector<void*> addresses;
  std::vector<uintptr_t> bottoms;  // For each, the lowest address of the frame that it returns to.
  // The words of the stack that led from each frame to the next, innermost first: return addresses,
  // and the frame pointers of frames whose size can vary. Empty if one of them was not found.
  std::vector<Word> links;
};

// Walks stacks with the unwinder that C++ exceptions use, which opens no descriptor. Once made, it
// never takes the lock that dlopen holds while constructors run. Since glibc 2.35 it takes none of
// the loader's locks; before that, it takes the short one of dl_iterate_phdr.
class Unwinder {
 public:
  // Takes the loader's lock, to open all that unwinding and naming will need.
  Unwinder();

  // The frames above `floor`, which is an address in one of the caller's frames.
  RawStack capture(const void* floor) const;

 private:
  struct Walk;

  decltype(&_Unwind_Backtrace) backtrace_ = _Unwind_Backtrace;
  decltype(&_Unwind_GetIPInfo) return_address_ = _Unwind_GetIPInfo;
  decltype(&_Unwind_GetCFA) stack_pointer_ = _Unwind_GetCFA;
  decltype(&_Unwind_GetGR) register_value_ = _Unwind_GetGR;
};

}  // namespace gpumem
