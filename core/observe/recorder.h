// Puts the program's calls in one order, for call sites and the trace.
#pragma once

#include <array>
#include <memory>

#include "core/base/locks.h"
#include "core/model/observer.h"
#include "core/observe/doorbell.h"
#include "core/observe/event_queue.h"
#include "core/observe/site_finder.h"
#include "core/observe/site_table.h"
#include "core/settings/settings.h"
#include "core/trace/writer.h"

namespace gpumem {

// The Observer of a process that has a trace or call sites on.
//
// A program's thread only finds its call site and queues the event. Counting and encoding it comes
// later, under `lock_`: on the thread that calls flush(), on one that wants the figures, or on a
// program's thread that finds the queue full. Nothing is written under that lock.
class Recorder final : public Observer {
 public:
  // Either may be absent.
  Recorder(std::optional<Unwinder> unwinder, std::unique_ptr<TraceWriter> trace);

  void record(Event& event, std::optional<uint64_t> held) override;
  void record_if_program_goes_on(const Event& drop) override;
  void explain_bad_free(Address address) override;
  std::optional<std::string> largest_holders(uint32_t device, size_t count) override;

  bool mark(std::string_view name);  // False without a trace.
  void describe(uint32_t ordinal, const TracedDevice& device);

  // One thread calls these two in turn. The wait ends early once the queue begins to fill.
  void wait_for_events(Duration longest) { doorbell_.wait_for(longest); }
  void flush();

  void finish(const std::vector<std::string>& notes);
  void close_in_child() const {
    if (trace_) trace_->close_in_child();
  }

  // Those of top_sites(), unresolved. They are worked out again only if they have changed.
  std::vector<CallSite> sites();

  // In the recorded order, which calls that overlap may have taken another way in the pools.
  uint64_t peak_bytes(uint32_t device);

 private:
  struct Totals {
    uint64_t live = 0;
    uint64_t peak = 0;
    uint64_t held = 0;
  };

  QueuedEvent queued(const Event& event) const;
  void enqueue(const QueuedEvent& event);
  void make_room_for(uint64_t ticket);
  bool take_some();  // False if there was nothing to take.
  void catch_up();   // With every call that has returned.
  void take(const QueuedEvent& queued) REQUIRES(lock_);
  void add(Event& event, uint64_t held) REQUIRES(lock_);

  template <typename... Parts>
  void encode(const Parts&... parts) REQUIRES(lock_);
  void queue_frame_of(size_t least_bytes) REQUIRES(lock_);

  const Time started_ = now();
  const std::unique_ptr<SiteFinder> finder_;
  const std::unique_ptr<TraceWriter> trace_;
  EventQueue queue_;
  Doorbell doorbell_;
  std::atomic<int> bad_frees_{0};
  std::atomic<bool> is_taking_{false};  // Only a hint.
  SpinLock<Rank::kFreeLists> lock_;
  TraceEncoder encoder_ GUARDED_BY(lock_);
  uint64_t nanoseconds_ GUARDED_BY(lock_) = 0;
  std::vector<Event> put_off_ GUARDED_BY(lock_);
  SiteTable sites_ GUARDED_BY(lock_);
  std::array<Totals, kPinnedHost + 1> totals_ GUARDED_BY(lock_){};
  std::vector<CallSite> top_ GUARDED_BY(lock_);
  uint64_t changes_in_top_ GUARDED_BY(lock_) = 0;
};

// Null if the settings ask for neither call sites nor a trace.
std::unique_ptr<Recorder> make_recorder(const Settings& settings, std::optional<Unwinder> unwinder);

}  // namespace gpumem
