// What the program's threads are doing, as far as launches and frees show it.
#pragma once

#include <cstdint>
#include <utility>

#include "core/base/relaxed.h"
#include "core/order/launch_gate.h"

namespace gpumem {

// The counts only have to change, so increments that race may be lost. A call is counted after it
// has been made: whoever has seen the count can then wait for its work.
class alignas(64) Activity {
 public:
  LaunchGate& launch_gate() { return launch_gate_; }

  void note_launch() {
    launches_ += 1;
    ahead = stepped = true;
    note_thread();
  }

  void note_event_wait() { event_waits_ += 1; }

  // A call by which the context may take more of the card for itself, such as a module's loading.
  void note_set_up() { set_ups_ += 1; }
  uint64_t set_ups() const { return set_ups_; }

  void note_graph() { has_graphs_ = true; }
  bool has_graphs() const { return has_graphs_; }

  void note_thread() {
    if (!std::exchange(counted, true)) ++threads_;
  }

  // The calling thread has waited for its work.
  static void note_wait() {
    ahead = stepped = false;
    note_possible_wait();
  }

  // By a blocking copy or a query, it may have seen its work end. The second is true once for each.
  static void note_possible_wait() { may_have_waited = true; }
  static bool take_possible_wait() { return std::exchange(may_have_waited, false); }

  // Whether it has launched work and not waited since. Only such a thread can run far ahead.
  static bool thread_is_ahead() { return ahead; }

  // The same, but true only once for each launch.
  static bool take_step() { return std::exchange(stepped, false); }

  uint64_t launches() const { return launches_; }
  uint64_t queued() const { return launches_ + event_waits_; }
  bool has_several_threads() const { return threads_ > 1; }

 private:
  [[gnu::tls_model("initial-exec")]] static inline thread_local bool counted = false;
  [[gnu::tls_model("initial-exec")]] static inline thread_local bool ahead = false;
  [[gnu::tls_model("initial-exec")]] static inline thread_local bool stepped = false;
  [[gnu::tls_model("initial-exec")]] static inline thread_local bool may_have_waited = false;

  LaunchGate launch_gate_;
  Relaxed<uint64_t> launches_;
  Relaxed<uint64_t> event_waits_;
  Relaxed<uint64_t> set_ups_;
  Relaxed<bool> has_graphs_;
  std::atomic<uint64_t> threads_{0};
};

}  // namespace gpumem
