#include "core/order/context_fences.h"

#include "core/driver/scopes.h"

namespace gpumem {

void ContextFences::open(CUcontext context) {
  unsigned flags = 0;
  driver.cuCtxGetFlags(&flags);
  const bool sleeps = (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC;
  source_.flags = CU_EVENT_DISABLE_TIMING | (sleeps ? CU_EVENT_BLOCKING_SYNC : 0);
  source_.context = context;
  resume();
}

void ContextFences::close() {
  timeline_.forget_events();
  driver_frees_.note_wait(driver_frees_.freed());
  source_.context = nullptr;
}

CUresult ContextFences::record(Timeline::Use use, Stamp& stamp) {
  const Gate::Pass no_capture(order_.captures.gate());
  if (!no_capture || !driver.has_context_events()) return kRefused;
  return timeline_.record(
      use, {[&](CUevent event) { return driver.cuCtxRecordEvent(handle(), event); }}, stamp);
}

CUresult ContextFences::wait() {
  if (!driver.has_context_events()) return synchronize();
  Stamp stamp = 0;
  GPUMEM_TRY(record(Timeline::Use::kAwaited, stamp));
  return timeline_.wait(stamp);
}

CUresult ContextFences::skip_wait(Timeline::Use use, Stamp& stamp) {
  const Gate::Pass no_capture(order_.captures.gate());
  if (!no_capture) return kRefused;
  const auto barrier = [&](CUevent event) {
    GPUMEM_TRY(driver.cuCtxRecordEvent(handle(), event));
    return driver.cuCtxWaitEvent(handle(), event);
  };
  GPUMEM_TRY(timeline_.record(use, {barrier, 2}, stamp));
  order_.exposure.owe(timeline_, source_.statistics, stamp);
  return CUDA_SUCCESS;
}

bool ContextFences::is_idle() {
  // Without context events, all that is known is that nothing was launched since the last wait.
  if (!driver.has_context_events()) {
    return !order_.captures.any_open() && launches_at_last_wait_ == order_.activity.launches();
  }
  Stamp stamp = 0;
  const bool recorded = record(Timeline::Use::kPolled, stamp) == CUDA_SUCCESS;
  timeline_.poll();
  return recorded && timeline_.retired() >= stamp;
}

CUresult ContextFences::synchronize() {
  const Gate::Pass no_capture(order_.captures.gate());
  const Gate::Pass alive(source_.lifetime);
  if (!no_capture || !alive) return kRefused;
  const ContextScope scope(handle());
  return observe([&] { return source_.statistics.waits.time(driver.cuCtxSynchronize); });
}

CUresult ContextFences::observe(Forward wait_for_context) {
  const uint64_t launches = order_.activity.launches();
  const size_t freed = driver_frees_.freed();
  const Stamp stamp = fence_clock.advance();
  GPUMEM_TRY(wait_for_context());
  timeline_.retire(stamp);
  driver_frees_.note_wait(freed);
  launches_at_last_wait_ = launches;
  return CUDA_SUCCESS;
}

}  // namespace gpumem
