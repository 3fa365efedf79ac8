#include "core/order/launch_gate.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/locks.h"

namespace gpumem {
namespace {

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

LaunchGate::ThreadFlag& LaunchGate::take_flag() {
  for (ThreadFlag& each : flags_) {
    if (!each.taken.exchange(true)) return *(flag = &each);
  }
  return *(flag = &flags_.emplace_front());
}

void LaunchGate::give_up_flag() {
  if (flag == nullptr) return;
  flag->inside = false;  // The thread may have been cancelled in a launch.
  std::exchange(flag, nullptr)->taken = false;
}

bool LaunchGate::close(Time deadline) {
  ++closers_;
  if (cheap_ && !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return false;
  for (const ThreadFlag& each : flags_) {
    for (Backoff backoff; each.inside; backoff.pause()) {
      if (now() >= deadline) return false;
    }
  }
  return true;
}

void LaunchGate::make_launches_cheap() {
  cheap_ = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void LaunchGate::wait_to_enter(ThreadFlag& own) {
  ++waiters_;
  do {
    leave(own);
    for (Backoff backoff; closers_ != 0;) backoff.pause();
  } while (!try_enter(own));
  --waiters_;
}

}  // namespace gpumem
