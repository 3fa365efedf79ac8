#include "core/order/free_policy.h"

#include <algorithm>
#include <utility>

namespace gpumem {
namespace {

constexpr Duration kLongKernel = std::chrono::milliseconds(2);
constexpr unsigned kShortStepsPerSlot = 8;
constexpr unsigned kLargestWindow = 64;

}  // namespace

Reason FreePolicy::choose() {
  if (mode_ == FreeMode::kAuto) return Reason::kDefault;
  if (mode_ == FreeMode::kSync) return Reason::kSyncRequested;
  if (!driver.has_context_events()) return Reason::kNoContextEvents;
  ordering_.activity.note_thread();
  if (mode_ == FreeMode::kDeferred) return Reason::kDeferredRequested;
  // A barrier orders one context, and another could copy into the block's next use.
  return ordering_.skipped_waits.allowed() ? Reason::kEventRequested : Reason::kSeveralContexts;
}

CUresult FreePolicy::defer(Stamp& stamp) {
  return keep_pace(stamp, [&](bool checkpoint) {
    return fences_.record(checkpoint ? Timeline::Use::kAwaited : Timeline::Use::kPolled, stamp);
  });
}

CUresult FreePolicy::skip_wait(Reason& reason) {
  Stamp stamp = 0;
  GPUMEM_TRY(keep_pace(stamp, [&](bool checkpoint) {
    return fences_.skip_wait(checkpoint ? Timeline::Use::kAwaited : Timeline::Use::kBarrier, stamp);
  }));

  // Another thread may have made a context since choose(), too early to complete this wait.
  if (ordering_.skipped_waits.allowed()) return CUDA_SUCCESS;
  reason = Reason::kSeveralContexts;
  return fences_.timeline().wait(stamp);
}

// `record` makes the free's fence and sets `stamp`. At the end of a window, this first waits for
// the fence that ended the last one.
template <typename Record>
CUresult FreePolicy::keep_pace(const Stamp& stamp, Record record) {
  if (!ordering_.activity.has_several_threads() || !Activity::take_step()) return record(false);
  Stamp checkpoint = 0;
  unsigned steps = 0;
  {
    const Lock lock(lock_);
    if (++pace_.steps > pace_.short_steps / kShortStepsPerSlot) {
      checkpoint = pace_.checkpoint;
      steps = std::exchange(pace_.steps, 0);
    }
  }
  if (checkpoint != 0) {
    const Time start = now();
    GPUMEM_TRY(fences_.timeline().wait(checkpoint));
    note_wait(now() - start, steps);
  }
  GPUMEM_TRY(record(steps > 0));
  const Lock lock(lock_);
  if (steps > 0) pace_.checkpoint = stamp;
  return CUDA_SUCCESS;
}

void FreePolicy::note_wait(Duration waited, unsigned steps) {
  const Lock lock(lock_);
  const bool long_kernels = waited > kLongKernel * steps;
  const unsigned most = (kLargestWindow - 1) * kShortStepsPerSlot;
  pace_.short_steps = long_kernels ? 0 : std::min(pace_.short_steps + steps, most);
}

}  // namespace gpumem
