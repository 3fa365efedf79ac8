// Live bytes and their exact peak, without a shared counter on the async fast path.
#pragma once

#include <vector>

#include "core/base/locks.h"
#include "core/base/relaxed.h"

namespace gpumem {

// A stream does not report the bytes that it frees. It keeps them as slack, and takes its next
// allocations out of that. The counter still counts slack as live, and flushes it before it accepts
// a new peak or is read.
//
// Invariant: `charged` is the live bytes plus all streams' slack. lock_ guards all but the peak.
class UsageCounter {
 public:
  // The live bytes of one of the program's pools, or of all. The counter's lock guards it.
  struct Gauge {
    size_t charged = 0;
    size_t peak = 0;
  };

  // Guarded by `lock`, the stream's own, which the usage counter takes while it holds its own.
  struct Slack {
    SpinLock<Rank::kFreeLists>* lock = nullptr;
    Gauge* pool = nullptr;
    size_t bytes = 0;
    bool listed = false;
  };

  struct Usage {
    size_t live = 0;
    size_t peak = 0;
  };

  // The bytes also count in `pool`, unless it is null. Streams count their own blocks, and pass 0
  // for `blocks`.
  void charge(size_t bytes, Gauge* pool, int blocks = 1);
  void release(size_t bytes, Gauge* pool);

  // The stream has set `listed`, and no longer holds its lock.
  void list(Slack* slack);

  Usage total();
  Usage of(const Gauge& pool);
  void reset_peak(Gauge& pool);

  int64_t blocks() const { return blocks_; }
  size_t peak() const { return peak_; }

 private:
  void flush_one() REQUIRES(lock_);
  void flush_all() REQUIRES(lock_);

  SpinLock<Rank::kFences> lock_;
  Relaxed<int64_t> blocks_;
  Relaxed<size_t> peak_;  // A copy of total_.peak that needs no lock.
  Gauge total_ GUARDED_BY(lock_);
  std::vector<Slack*> slack_holders_ GUARDED_BY(lock_);
};

}  // namespace gpumem
