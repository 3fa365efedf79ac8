// Streams that the program has destroyed, and that the driver must keep a little longer.
#pragma once

#include <list>
#include <unordered_set>

#include "core/order/timeline.h"

namespace gpumem {

// Given an async free of a cudaMalloc block, the driver releases the block at the next wait for the
// stream. If the stream is destroyed first, it never does. So such a stream is kept until its work
// has ended, and then waited for. One for each context.
class ClosingStreams {
 public:
  explicit ClosingStreams(EventSource& source) : source_(source) {}

  // The driver has been given such a free. Not for default streams.
  void note_free(CUstream stream);

  // The program is destroying the stream. True if that is now left to destroy_finished().
  bool adopt(CUstream stream, bool capturing);

  // Never waits for the device.
  void destroy_finished();

  // The context is gone, and with it the streams.
  void clear();

 private:
  EventSource& source_;
  Mutex<Rank::kLeaf> mutex_;
  std::unordered_set<CUstream> with_frees_ GUARDED_BY(mutex_);
  std::list<CUstream> adopted_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
