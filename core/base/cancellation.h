// Keeps pthread_cancel from acting inside gpumem.
#pragma once

#include <pthread.h>

namespace gpumem {

// Sleeping, waiting and I/O are cancellation points, where a cancelled thread starts to unwind.
// The CUDA calls that gpumem replaces are not, and cannot be left half done. While one of these
// exists, a request stays pending, and the program's own next cancellation point acts on it.
// They nest, and make no system call.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace gpumem
