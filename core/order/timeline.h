// The fences recorded on one stream or one context, oldest first.
#pragma once

#include <vector>

#include "core/base/gate.h"
#include "core/base/locks.h"
#include "core/driver/driver.h"
#include "core/model/statistics.h"
#include "core/order/fence_clock.h"

namespace gpumem {

// The result of a call that was not made, because a capture is open or the context is going away.
// It is no code of the driver's, and never reaches the program.
inline constexpr auto kRefused = static_cast<CUresult>(CUDA_ERROR_UNKNOWN + 1);

// What the timelines of one context share.
struct EventSource {
  explicit EventSource(Statistics& counters) : statistics(counters) { lifetime.close(); }

  CUresult create_event(CUevent& event, unsigned event_flags) const;

  Statistics& statistics;
  Gate lifetime;  // Open while the context exists. Its events are used only from inside.
  std::atomic<CUcontext> context{nullptr};
  Relaxed<unsigned> flags;
};

// A later fence covers all that an earlier one does, so one stamp says how far the work has come.
class Timeline {
 public:
  // What a fence is for decides whether the next of its kind may take over its event.
  enum class Use {
    kBarrier,  // Always: only the latest matters.
    kPolled,   // Once `most_polled` are outstanding.
    kAwaited,  // Never: a later fence may cover a kernel that does not end.
  };
  struct Record {
    FunctionRef<CUresult(CUevent)> call;
    unsigned driver_calls = 1;
  };

  Timeline(EventSource& source, size_t most_polled) : source_(source), most_polled_(most_polled) {}

  // Work before every free with a stamp up to this one is known to be complete.
  Stamp retired() const { return retired_.load(std::memory_order_acquire); }
  void retire(Stamp stamp) { raise_to(retired_, stamp); }

  CUresult record(Use use, Record record, Stamp& stamp);

  // Advances retired() as far as it can without blocking.
  void poll();

  // Blocks until `stamp` is retired. A fence at or after it must have been recorded.
  CUresult wait(Stamp stamp);
  CUresult wait_for_latest();

  // Makes `stream` wait for the latest fence, and returns the stamp that it is then behind.
  Stamp order_behind(CUstream stream);

  // The context is gone, and with it the events and the work.
  void forget_events();

 private:
  struct Fence {
    Stamp stamp = 0;
    CUevent event = nullptr;
    Use use = Use::kPolled;
    int waiters = 0;
  };

  CUresult query(CUevent event) const;
  void drop_retired() REQUIRES(mutex_);

  EventSource& source_;
  const size_t most_polled_;
  std::atomic<Stamp> retired_{0};
  Mutex<Rank::kFences> mutex_;
  std::vector<Fence> fences_ GUARDED_BY(mutex_);
  std::vector<CUevent> spare_events_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
