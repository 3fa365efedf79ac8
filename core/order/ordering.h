// The process-wide facts that decide when a freed block may be used again.
#pragma once

#include "core/order/activity.h"
#include "core/order/captures.h"
#include "core/order/implicit_order.h"
#include "core/order/skipped_waits.h"

namespace gpumem {

// Each part has its own lock or none. What belongs to one context is in its ContextFences.
struct Ordering {
  // Whether an async call may be served from its stream's heap with no question asked.
  bool allows_fast_path() const {
    return !off_fast_path.load(std::memory_order_relaxed) && !captures.any_open();
  }

  // Once a kernel has faulted, each async call first asks the driver whether its context works.
  void note_fault() { faulted = off_fast_path = true; }

  // These are only ever set.
  std::atomic<bool> off_fast_path{false};
  std::atomic<bool> faulted{false};
  std::atomic<bool> pooling_stopped{false};  // The program has a way to the driver around gpumem.
  std::atomic<bool> program_waits_on_contexts{false};  // It has called cuCtxWaitEvent.

  Activity activity;
  Captures captures;
  SkippedWaits skipped_waits;
  ImplicitOrder implicit;
};

}  // namespace gpumem
