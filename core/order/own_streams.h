// The streams that gpumem makes or keeps in one context.
#pragma once

#include <list>
#include <unordered_set>

#include "core/order/timeline.h"

namespace gpumem {

// One is for gpumem's own work. The others are streams that the program has destroyed. Given an
// async free of a cudaMalloc block, the driver releases the block at the next wait for the stream,
// and never if the stream is destroyed first. So such a stream is kept until its work has ended,
// and then waited for. mutex_ guards the handles.
class OwnStreams {
 public:
  explicit OwnStreams(EventSource& source) : source_(source) {}

  // A non-blocking stream for gpumem's own work, made on first use.
  CUresult work_stream(CUstream& stream);

  // For when async calls reach the driver. Driver 580 then needs its callback thread to end a
  // per-thread stream that is at work, and hangs if it has to start it from the ending thread.
  void start_callback_thread();

  // The driver has been given such a free. Not for default streams.
  void note_free(CUstream stream);

  // The program is destroying the stream. True if that is now left to destroy_finished().
  bool adopt(CUstream stream, bool can_wait);

  // Never waits for the device.
  void destroy_finished();

  // The context is gone, and with it the streams.
  void clear();

 private:
  EventSource& source_;
  Mutex<Rank::kLeaf> mutex_;
  std::atomic<bool> has_callback_thread_{false};
  CUstream work_stream_ GUARDED_BY(mutex_) = nullptr;
  std::unordered_set<CUstream> with_frees_ GUARDED_BY(mutex_);
  std::list<CUstream> adopted_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
