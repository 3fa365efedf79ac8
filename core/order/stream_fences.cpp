#include "core/order/stream_fences.h"

#include <algorithm>

namespace gpumem {

CUresult StreamFences::record_fence(CUstream stream, Stamp& stamp) {
  return add_fence({[&](CUevent event) { return driver.cuEventRecord(event, stream); }}, stamp);
}

CUresult StreamFences::keep_implicit_order(ImplicitOrder& implicit, CUstream stream) {
  if (!lacks_implicit_order(implicit, stream)) return CUDA_SUCCESS;
  const ImplicitOrder::Epoch epoch = implicit.end_epoch();
  Stamp stamp = 0;
  // The event comes after the earlier work. Its own stream does only if it waits for the event.
  const auto record_and_wait = [&](CUevent event) {
    GPUMEM_TRY(driver.cuEventRecord(event, stream));
    return driver.cuStreamWaitEvent(stream, event, 0);
  };
  GPUMEM_TRY(add_fence({record_and_wait, 2}, stamp));
  raise_to(ordered_, epoch);
  return CUDA_SUCCESS;
}

void StreamFences::follow(const std::vector<Point>& points) {
  const Lock lock(lock_);
  const auto known = static_cast<std::ptrdiff_t>(followed_.size());
  // A context's fences are not known to cover a stream's wait for another context.
  std::copy_if(points.begin(), points.end(), std::back_inserter(followed_), [&](const Point& each) {
    return each.stream != this && &each.stream->context == &context;
  });
  std::inplace_merge(followed_.begin(), followed_.begin() + known, followed_.end(), std::greater());
  const auto on_one_stream = [](const Point& a, const Point& b) { return a.stream == b.stream; };
  followed_.erase(std::unique(followed_.begin(), followed_.end(), on_one_stream), followed_.end());
}

void StreamFences::list_followed(std::vector<Point>& points, Stamp own) {
  const Lock lock(lock_);
  std::erase_if(followed_, [](const Point& each) { return each.stream->retired() >= each.stamp; });
  points = followed_;
  if (const Point point{this, own}; own != 0)
    points.insert(std::upper_bound(points.begin(), points.end(), point, std::greater()), point);
}

void StreamFences::start_afresh() {
  const Lock lock(lock_);
  ordered_ = 0;
  followed_.clear();
}

CUresult StreamFences::add_fence(Timeline::Record record, Stamp& stamp) {
  // The program is using this stream, so a call that may end its context probably will not.
  CUresult result = CUDA_SUCCESS;
  for (Backoff backoff;
       (result = timeline.record(Timeline::Use::kPolled, record, stamp)) == kRefused;
       backoff.pause()) {
    if (context.handle() == nullptr) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  }
  if (result == CUDA_SUCCESS) raise_to(last_fence_, stamp);
  return result;
}

}  // namespace gpumem
