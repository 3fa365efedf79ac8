// Hides gpumem's own system calls from the thread that they run on.
#pragma once

#include <cerrno>

#include "core/base/cancellation.h"

namespace gpumem {

// A scope in which the thread cannot be cancelled, and after which errno is what it was before.
class OwnSystemCalls {
 public:
  OwnSystemCalls() = default;
  ~OwnSystemCalls() { errno = errno_before_; }
  OwnSystemCalls(const OwnSystemCalls&) = delete;
  OwnSystemCalls& operator=(const OwnSystemCalls&) = delete;

 private:
  const int errno_before_ = errno;
  const NoCancellation no_cancellation_;
};

}  // namespace gpumem
