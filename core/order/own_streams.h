// The streams that gpumem makes or keeps in one context.
#pragma once

#include <array>
#include <list>
#include <unordered_set>

#include "core/order/timeline.h"

namespace gpumem {

// Some are for gpumem's own work. The others are streams that the program has destroyed. Given an
// async free of a cudaMalloc block, the driver releases the block at the next wait for the stream,
// and never if the stream is destroyed first. So such a stream is kept until its work has ended,
// and then waited for. mutex_ guards the handles.
class OwnStreams {
 public:
  explicit OwnStreams(EventSource& source) : source_(source) {}

  // Each has a non-blocking stream, so that none is behind another's work.
  enum class Use { kWork, kReleases, kCallback };

  // For a new context. Later, making a stream could fail on a full card or wait for a kernel. The
  // driver takes a page of the card for every four streams, so this makes four: the program's own
  // streams then lower its free memory just when they would on plain CUDA.
  void create_all();

  // Makes the stream if it does not exist yet.
  CUresult get(Use use, CUstream& stream);

  // For a green context, whose streams would outlive it.
  void destroy_all();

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
  std::array<CUstream, 4> own_ GUARDED_BY(mutex_){};  // By Use.
  std::unordered_set<CUstream> with_frees_ GUARDED_BY(mutex_);
  std::list<CUstream> adopted_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
