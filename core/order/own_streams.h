// The streams that gpumem makes or keeps in one context.
#pragma once

#include <list>
#include <optional>
#include <unordered_set>

#include "core/base/units.h"
#include "core/order/timeline.h"

namespace gpumem {

// Some are for gpumem's own work. The others are streams that the program has destroyed. Given an
// async free of a cudaMalloc block, the driver releases the block at the next wait for the stream,
// and never if the stream is destroyed first. So such a stream is kept until its work has ended,
// and then waited for. mutex_ guards the handles.
class OwnStreams {
 public:
  explicit OwnStreams(EventSource& source) : source_(source) {}

  // A non-blocking stream for gpumem's own work, made on first use.
  CUresult work_stream(CUstream& stream);

  // The same for one task. It is given back after that, since the driver takes a page of the card
  // for every few streams that exist together. Earlier work on it may be unfinished.
  class Borrowed {
   public:
    // After a cuCtxWaitEvent the driver can call a stream idle that is not, so it is then kept.
    explicit Borrowed(const std::atomic<bool>& has_context_waits) : must_keep_(has_context_waits) {}
    ~Borrowed();

    // Made at the first call. Null if it cannot be.
    CUstream from(OwnStreams& owner);

   private:
    const std::atomic<bool>& must_keep_;
    std::optional<Gate::Pass> alive_;
    OwnStreams* owner_ = nullptr;
    std::list<CUstream> held_;  // One at most. A list can be joined to another without allocating.
  };

  // The page that the driver took for one of these streams, until the program has more streams than
  // it had then, and so needs that page itself.
  size_t bytes_taken() const { return streams_before_page_is_used_ > 0 ? kDriverPage : 0; }
  void note_programs_stream(bool is_made);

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
  CUresult create(CUstream& stream);

  EventSource& source_;
  Mutex<Rank::kLeaf> mutex_;
  std::atomic<bool> has_callback_thread_{false};
  std::atomic<int> streams_before_page_is_used_{0};
  CUstream work_stream_ GUARDED_BY(mutex_) = nullptr;
  std::list<CUstream> unfinished_ GUARDED_BY(mutex_);  // Given back while perhaps still at work.
  std::unordered_set<CUstream> with_frees_ GUARDED_BY(mutex_);
  std::list<CUstream> adopted_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
