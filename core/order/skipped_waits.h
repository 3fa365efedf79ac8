// The host's waits that GPUMEM_FREE=event has skipped, and that a later call may have to make.
#pragma once

#include <atomic>

#include "core/order/timeline.h"

namespace gpumem {

// Waits are skipped only while there is one context, so the latest stands for them all.
//
// It has no lock. A free records its wait and then checks allowed(); forbid() counts and then
// completes. Both are sequentially consistent, so at least one of them sees the other.
class SkippedWaits {
 public:
  // No wait is skipped until allow() has been called as often. The caller then calls complete().
  void forbid() { ++forbidden_; }
  void allow() { --forbidden_; }
  bool allowed() const { return forbidden_ == 0; }

  void record(Timeline& context, Statistics& statistics, Stamp stamp) {
    if (context_ != &context) {
      statistics_ = &statistics;
      context_ = &context;
    }
    raise_to(latest_, stamp);
  }

  // Makes the wait that a free skipped. A kernel's fault is left for the program's call to report.
  void complete() {
    const Stamp latest = latest_;
    if (latest == 0 || context_.load()->retired() >= latest) return;
    const NoCancellation no_cancellation;
    statistics_.load()->waits_made_later.add();
    context_.load()->wait(latest);
  }

  // The program may think that work is complete because of a skipped wait. Memory freed after
  // this stamp can be used by later work, which is ordered, but must stay mapped.
  Stamp completed_until() const {
    const Stamp latest = latest_;
    const Stamp retired = latest == 0 ? 0 : context_.load()->retired();
    return retired >= latest ? kEndOfTime : retired;
  }

 private:
  std::atomic<int> forbidden_{0};
  std::atomic<Stamp> latest_{0};
  std::atomic<Timeline*> context_{nullptr};
  std::atomic<Statistics*> statistics_{nullptr};
};

}  // namespace gpumem
