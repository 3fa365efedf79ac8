// Follows the program's events, so that a stream may take what was freed before one that it has
// waited for.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "core/pools/arena/stream.h"

namespace gpumem {

// Invariant: an event's points are all before its latest record. Where gpumem cannot be sure of
// that, the event has none. lock_ guards everything, and is not held across a driver call.
class EventChains {
 public:
  // Until then it costs a call nothing.
  void start() { started_ = true; }
  bool is_started() const { return started_; }

  // `stream` is null if the record is not on one that gpumem knows.
  CUresult record(CUevent event, Stream* stream, Forward forward);

  // Runs a call that waits for the event, and then `use` with its points, if it has any.
  using Points = std::vector<Stream::Point>;
  CUresult wait(CUevent event, Forward forward, FunctionRef<void(const Points&)> use);

  void destroy(CUevent event);
  void share(CUevent event);  // It may be recorded unseen from now on.
  void forget_all();          // Any event may have been recorded or destroyed.

  void note_event_in_graph() { graphs_record_ = true; }
  void note_graph_launch() {
    if (graphs_record_) forget_all();
  }

 private:
  struct Entry {
    Points points;
    uint64_t version = 0;
    int recording = 0;
  };

  std::atomic<bool> started_{false};
  std::atomic<bool> graphs_record_{false};
  SpinLock<Rank::kFences> lock_;
  std::unordered_map<CUevent, Entry> events_ GUARDED_BY(lock_);
  std::unordered_set<CUevent> shared_ GUARDED_BY(lock_);
  uint64_t versions_ GUARDED_BY(lock_) = 0;
  uint64_t forgotten_until_ GUARDED_BY(lock_) = 0;
};

}  // namespace gpumem
