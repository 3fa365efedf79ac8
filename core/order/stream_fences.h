// The fences on one of the program's streams, and what else is known to come before its next work.
#pragma once

#include <tuple>
#include <vector>

#include "core/order/context_fences.h"

namespace gpumem {

// Invariant: all work that was queued on the stream before a free with a stamp up to retired() is
// complete. lock_ guards the points that it follows; the timeline has a lock of its own.
class StreamFences {
 public:
  explicit StreamFences(ContextFences& owner)
      : context(owner), timeline(owner.source(), kMostFences) {}

  Stamp retired() const { return std::max(timeline.retired(), context.retired()); }
  Stamp last_fence() const { return last_fence_; }

  // Only from within a call that the program makes on this stream.
  CUresult record_fence(CUstream stream, Stamp& stamp);

  // The same, if the stream is implicitly ordered with work that a wait for it would not cover yet.
  CUresult keep_implicit_order(ImplicitOrder& implicit, CUstream stream);
  bool lacks_implicit_order(const ImplicitOrder& implicit, CUstream stream) const {
    return implicit.has_work_since(ordered_, stream);
  }

  // A point in a stream's work, which comes after all that it had freed by that stamp.
  struct Point {
    StreamFences* stream;
    Stamp stamp;
    bool operator>(const Point& other) const {
      return std::tie(stream, stamp) > std::tie(other.stream, other.stamp);
    }
  };

  // The points that the stream's next work comes after, as far as they are not retired. Lists are
  // in falling order, with one point for each stream. `own` adds one on this stream.
  void follow(const std::vector<Point>& points);
  void list_followed(std::vector<Point>& points, Stamp own = 0);

  // The object is to serve another stream.
  void start_afresh();

  ContextFences& context;
  Timeline timeline;

 private:
  static constexpr size_t kMostFences = 8;

  CUresult add_fence(Timeline::Record record, Stamp& stamp);

  std::atomic<ImplicitOrder::Epoch> ordered_{0};
  std::atomic<Stamp> last_fence_{0};
  SpinLock<Rank::kLeaf> lock_;
  std::vector<Point> followed_ GUARDED_BY(lock_);
};

}  // namespace gpumem
