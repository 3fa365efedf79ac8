// The streams that gpumem makes or keeps in one context.
#pragma once

#include <list>
#include <unordered_set>
#include <vector>

#include "core/order/timeline.h"

namespace gpumem {

// Some are for gpumem's own work. The others are streams that the program has destroyed. Given an
// async free of a cudaMalloc block, the driver releases the block at the next wait for the stream,
// and never if the stream is destroyed first. So such a stream is kept until its work has ended,
// and then waited for. mutex_ guards the handles.
class OwnStreams {
 public:
  explicit OwnStreams(EventSource& source) : source_(source) {}

  // For a new context: later, making a stream could fail on a full card or wait for a kernel. The
  // driver takes a page of the card for every four streams, so three spare ones are made too. The
  // program's own streams then lower its free memory just when they would on plain CUDA.
  void create_all();

  // A non-blocking stream for gpumem's own work. It is made here if it does not exist yet.
  CUresult work_stream(CUstream& stream);

  // At certain counts of streams, making one more waits for the context's kernels. The spare ones
  // would bring that on sooner, so they go once the program has many.
  void note_programs_stream_made();
  void note_programs_stream_destroyed() { --programs_streams_; }

  // For a green context, whose streams would outlive it.
  void destroy_work_stream();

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
  std::atomic<int> programs_streams_{0};
  CUstream work_stream_ GUARDED_BY(mutex_) = nullptr;
  std::vector<CUstream> spare_ GUARDED_BY(mutex_);
  std::unordered_set<CUstream> with_frees_ GUARDED_BY(mutex_);
  std::list<CUstream> adopted_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
