// Puts the program's calls in one order, for call sites and the trace.
#pragma once

#include <array>
#include <memory>

#include "core/base/locks.h"
#include "core/model/observer.h"
#include "core/observe/event_clock.h"
#include "core/observe/recent_stacks.h"
#include "core/observe/site_table.h"
#include "core/settings/settings.h"
#include "core/stacks/unwinder.h"
#include "core/trace/writer.h"

namespace gpumem {

// The Observer of a process that has a trace or call sites on. One lock gives all threads' calls a
// single order, and guards everything here.
class Recorder final : public Observer {
 public:
  // Either may be absent.
  Recorder(std::optional<Unwinder> unwinder, std::unique_ptr<TraceWriter> trace)
      : unwinder_(unwinder), trace_(std::move(trace)) {}

  void record(Event& event, std::optional<uint64_t> held) override;
  void record_if_program_goes_on(const Event& drop) override;
  void explain_bad_free(Address address) override;
  std::optional<std::string> largest_holders(uint32_t device, size_t count) override;

  bool mark(std::string_view name);  // False without a trace.
  void describe(uint32_t ordinal, const TracedDevice& device);
  void flush();
  void finish(const std::vector<std::string>& notes);
  void close_in_child() const NO_LOCK_ANALYSIS {
    if (trace_) trace_->close_in_child();
  }

  std::vector<SiteView> sites();

  // In the recorded order, which calls that overlap may have taken another way in the pools.
  uint64_t peak_bytes(uint32_t device);

 private:
  struct Totals {
    uint64_t live = 0;
    uint64_t peak = 0;
    uint64_t held = 0;
  };

  void add(Event& event, std::optional<uint64_t> held) REQUIRES(lock_);
  void stamp(Event& event) REQUIRES(lock_);  // So that times never go back.
  uint32_t current_site();
  uint32_t site_of(std::span<void*> addresses);

  const std::optional<Unwinder> unwinder_;
  SpinLock<Rank::kLeaf> lock_;
  const std::unique_ptr<TraceWriter> trace_ POINTS_TO_GUARDED(lock_);
  std::atomic<int> bad_frees_{0};
  EventClock clock_ GUARDED_BY(lock_);
  std::vector<Event> put_off_ GUARDED_BY(lock_);
  RecentStacks recent_ GUARDED_BY(lock_);
  SiteTable sites_ GUARDED_BY(lock_);
  std::array<Totals, kPinnedHost + 1> totals_ GUARDED_BY(lock_){};
};

// Null if the settings ask for neither call sites nor a trace.
std::unique_ptr<Recorder> make_recorder(const Settings& settings, std::optional<Unwinder> unwinder);

}  // namespace gpumem
