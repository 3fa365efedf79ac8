#include "core/order/timeline.h"

#include <algorithm>

#include "core/driver/scopes.h"

namespace gpumem {

CUresult EventSource::create_event(CUevent& event, unsigned event_flags) const {
  const ContextScope scope(context);
  GPUMEM_TRY(driver.cuEventCreate(&event, event_flags));
  statistics.events.add();
  return CUDA_SUCCESS;
}

CUresult Timeline::record(Use use, Record record, Stamp& stamp) {
  const Gate::Pass alive(source_.lifetime);
  if (!alive) return kRefused;
  const Lock lock(mutex_);
  if (!fences_.empty() && fences_.front().stamp <= retired()) drop_retired();
  const bool take_over =
      !fences_.empty() && fences_.back().use == use && fences_.back().waiters == 0 &&
      (use == Use::kBarrier || (use == Use::kPolled && fences_.size() >= most_polled_));
  if (!take_over && spare_events_.empty()) {
    CUevent event = nullptr;
    GPUMEM_TRY(source_.create_event(event, source_.flags));
    spare_events_.push_back(event);
  }
  CUevent event = take_over ? fences_.back().event : spare_events_.back();
  stamp = fence_clock.advance();
  source_.statistics.fence_calls.add(record.driver_calls);
  GPUMEM_TRY(record.call(event));
  if (take_over) {
    fences_.back().stamp = stamp;
  } else {
    fences_.push_back({stamp, event, use, 0});
    spare_events_.pop_back();
  }
  return CUDA_SUCCESS;
}

void Timeline::poll() {
  const Gate::Pass alive(source_.lifetime);
  if (!alive) return;
  const Lock lock(mutex_);
  drop_retired();
  if (fences_.empty()) return;
  const RelaxedCapture relaxed;
  if (query(fences_.back().event) == CUDA_SUCCESS) return retire(fences_.back().stamp);
  for (size_t i = 0; i + 1 < fences_.size() && query(fences_[i].event) == CUDA_SUCCESS; ++i) {
    retire(fences_[i].stamp);
  }
}

CUresult Timeline::wait(Stamp stamp) {
  const Gate::Pass alive(source_.lifetime);
  if (!alive) return kRefused;
  Fence fence;
  {
    const Lock lock(mutex_);
    if (retired() >= stamp) return CUDA_SUCCESS;
    const auto covering = std::find_if(fences_.begin(), fences_.end(),
                                       [&](const Fence& each) { return each.stamp >= stamp; });
    if (covering == fences_.end()) return kRefused;
    ++covering->waiters;
    fence = *covering;
  }
  const RelaxedCapture relaxed;
  CUresult result = query(fence.event);  // Much quicker than a wait that has nothing to wait for.
  if (result == CUDA_ERROR_NOT_READY) {
    result = source_.statistics.waits.time([&] { return driver.cuEventSynchronize(fence.event); });
  }
  if (result == CUDA_SUCCESS) retire(fence.stamp);
  const Lock lock(mutex_);
  for (Fence& each : fences_) each.waiters -= each.event == fence.event ? 1 : 0;
  return result;
}

CUresult Timeline::wait_for_latest() {
  Stamp latest = 0;
  {
    const Lock lock(mutex_);
    if (!fences_.empty()) latest = fences_.back().stamp;
  }
  return wait(latest);
}

Stamp Timeline::order_behind(CUstream stream) {
  const Gate::Pass alive(source_.lifetime);
  const Lock lock(mutex_);
  drop_retired();
  if (!alive || fences_.empty()) return retired();
  source_.statistics.fence_calls.add();
  const bool ordered = driver.cuStreamWaitEvent(stream, fences_.back().event, 0) == CUDA_SUCCESS;
  return ordered ? fences_.back().stamp : retired();
}

void Timeline::forget_events() {
  const Lock lock(mutex_);
  fences_.clear();
  spare_events_.clear();
  retire(fence_clock.advance());
}

CUresult Timeline::query(CUevent event) const {
  source_.statistics.fence_calls.add();
  return driver.cuEventQuery(event);
}

void Timeline::drop_retired() {
  std::erase_if(fences_, [&](const Fence& fence) REQUIRES(mutex_) {
    if (fence.stamp > retired() || fence.waiters > 0) return false;
    spare_events_.push_back(fence.event);
    return true;
  });
}

}  // namespace gpumem
