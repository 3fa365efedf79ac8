// Lets many threads do one kind of thing at once, until another closes the gate to exclude them.
#pragma once

#include <atomic>

#include "core/base/locks.h"
#include "core/base/time.h"

namespace gpumem {

// Unlike a shared mutex, any number of threads may keep it closed, and any thread may reopen it.
class Gate {
 public:
  // True, and inside until destroyed, unless the gate was closed.
  class Pass {
   public:
    explicit Pass(Gate& gate) : gate_(gate), inside_(gate.try_enter()) {}
    ~Pass() {
      if (inside_) gate_.leave();
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

    explicit operator bool() const { return inside_; }

   private:
    Gate& gate_;
    const bool inside_;
  };

  // Keeps newcomers out until open(). Returns whether those inside had left by the deadline.
  bool close(Time deadline = Time::max()) {
    close_without_waiting();
    return wait_until_empty(deadline);
  }
  void close_without_waiting() { ++closers_; }
  bool wait_until_empty(Time deadline = Time::max()) const {
    for (Backoff backoff; inside_ != 0; backoff.pause()) {
      if (now() >= deadline) return false;
    }
    return true;
  }
  void open() { --closers_; }
  bool closed() const { return closers_ != 0; }

 private:
  bool try_enter() {
    if (closed()) return false;
    ++inside_;
    if (!closed()) return true;
    leave();
    return false;
  }
  void leave() { --inside_; }

  std::atomic<int> inside_{0};
  std::atomic<int> closers_{0};
};

}  // namespace gpumem
