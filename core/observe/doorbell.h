// Wakes one sleeping thread. Unlike a condition variable, ringing it never waits.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "core/base/time.h"

namespace gpumem {

class Doorbell {
 public:
  void ring() {
    if (rung_.exchange(1) == 0) syscall(SYS_futex, &rung_, FUTEX_WAKE_PRIVATE, 1);
  }

  // Returns at once if it was rung since the last wait.
  void wait_for(Duration longest) {
    const timespec limit{longest.count() / 1'000'000'000, longest.count() % 1'000'000'000};
    syscall(SYS_futex, &rung_, FUTEX_WAIT_PRIVATE, 0, &limit);
    rung_ = 0;
  }

 private:
  std::atomic<int> rung_{0};
};

}  // namespace gpumem
