// Keeps launches out for a moment, at next to no cost to them while it is open.
#pragma once

#include <atomic>

#include "core/base/stable_list.h"
#include "core/base/time.h"

namespace gpumem {

// Housekeeping closes it while it hands a block back to an idle context: a kernel launched just
// then would hold up that free, and the free would hold up every other launch.
//
// A Gate's two atomic instructions add 2% to a launch. Here a thread only sets a flag of its own,
// and whoever closes the gate pays for the ordering with membarrier().
class LaunchGate {
 public:
  struct alignas(64) ThreadFlag {
    std::atomic<bool> taken{true};
    std::atomic<bool> inside{false};
  };

  // The calling thread's, or null until it takes one.
  static ThreadFlag* own_flag() { return flag; }
  ThreadFlag& take_flag();
  static void give_up_flag();

  void enter(ThreadFlag& own) {
    if (!try_enter(own)) [[unlikely]] {
      wait_to_enter(own);
    }
  }
  static void leave(ThreadFlag& own) { own.inside.store(false, std::memory_order_release); }

  // Keeps launches out until open(). Returns whether those inside had left by the deadline.
  bool close(Time deadline);
  void open() { --closers_; }
  bool has_waiters() const { return waiters_ != 0; }

  // Blocks for some milliseconds. Until it has worked, each launch makes its own barrier.
  void make_launches_cheap();

 private:
  [[gnu::tls_model("initial-exec")]] static inline thread_local ThreadFlag* flag = nullptr;

  bool try_enter(ThreadFlag& own) {
    if (cheap_) {
      own.inside.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    } else {
      own.inside = true;
    }
    return closers_ == 0;
  }
  void wait_to_enter(ThreadFlag& own);

  std::atomic<bool> cheap_{false};
  std::atomic<int> closers_{0};
  std::atomic<int> waiters_{0};
  StableList<ThreadFlag> flags_;
};

}  // namespace gpumem
