// Fences over all the work in one context.
#pragma once

#include "core/order/driver_frees.h"
#include "core/order/order.h"
#include "core/order/timeline.h"

namespace gpumem {

// Each call gives kRefused while a capture is open or the context is going away.
class ContextFences {
 public:
  ContextFences(Order& order, Statistics& statistics) : order_(order), source_(statistics) {}

  // The context must be current. The object is used again for a later context.
  void open(CUcontext context);

  // Brackets a call that may destroy the context.
  void suspend() { source_.lifetime.close(); }
  void resume() { source_.lifetime.open(); }
  void close();  // In place of resume().

  CUcontext handle() const { return source_.context; }
  EventSource& source() { return source_; }
  Timeline& timeline() { return timeline_; }
  DriverFrees& driver_frees() { return driver_frees_; }
  Stamp retired() const { return handle() == nullptr ? kEndOfTime : timeline_.retired(); }

  CUresult record(Timeline::Use use, Stamp& stamp);

  // What cudaFree does: blocks until all work so far is complete.
  CUresult wait();

  // Makes all later work wait for all work so far, and owes the program the wait.
  CUresult skip_wait(Timeline::Use use, Stamp& stamp);

  // The same by cuCtxSynchronize, which keeps captures from beginning for as long as it blocks.
  CUresult synchronize();

  // Runs a call that waits for the whole context, and notes what that shows.
  CUresult observe(Forward wait_for_context);

  // Retires what it can without blocking, and says whether the context has nothing to do.
  bool is_idle();

 private:
  Order& order_;
  EventSource source_;
  Timeline timeline_{source_, 32};
  DriverFrees driver_frees_;
  Relaxed<uint64_t> launches_at_last_wait_;
};

}  // namespace gpumem
