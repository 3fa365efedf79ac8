#include "core/observe/recorder.h"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <cerrno>

#include "core/base/system_calls.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/observe/event_clock.h"
#include "core/os/identity.h"
#include "core/os/output.h"
#include "core/report/destination.h"
#include "core/stacks/culprits.h"
#include "core/stacks/symbolizer.h"

namespace gpumem {
namespace {

constexpr int kBadFreesExplained = 5;
constexpr uint64_t kEventsForOneRing = EventQueue::kSlots / 8;
constexpr uint64_t kEventsForOneLock = 512;
constexpr size_t kMostWaitingForDisk = 64 * kMiB;

uint32_t thread_id() {
  [[gnu::tls_model("initial-exec")]] static thread_local uint32_t id = 0;
  return id != 0 ? id : id = syscall(SYS_gettid);
}

std::unique_ptr<TraceWriter> open_trace(const Settings& settings) {
  if (settings.trace.empty()) return nullptr;
  const OwnSystemCalls own;
  std::string path = expand_path(settings.trace);
  const int descriptor = open_unshared(path);
  if (descriptor < 0) {
    warn(fmt::format("cannot write the trace to {}: {}. The program goes on.", path,
                     error_text(errno)));
    return nullptr;
  }
  auto trace =
      std::make_unique<TraceWriter>(descriptor, path, settings.trace_max, kMostWaitingForDisk);
  TraceEncoder first;
  first.add(TracedProcess{static_cast<uint64_t>(getpid()), process_rank(),
                          static_cast<uint64_t>(time_of_day().count()),
                          program_invocation_short_name, host_name()});
  trace->queue(first.take_frame());
  trace->write_queued();
  return trace;
}

}  // namespace

Recorder::Recorder(std::optional<Unwinder> unwinder, std::unique_ptr<TraceWriter> trace)
    : finder_(unwinder ? std::make_unique<SiteFinder>(*unwinder) : nullptr),
      trace_(std::move(trace)) {}

[[gnu::always_inline]] inline QueuedEvent Recorder::queued(const Event& event) const {
  const Duration time = trace_ ? std::max(event_time() - started_, Duration{}) : Duration{};
  return {static_cast<uint64_t>(time.count()),
          event.stream,
          {event.address},
          event.bytes,
          QueuedEvent::kNotTold,
          thread_id(),
          event.site,
          static_cast<uint16_t>(event.device),
          event.kind,
          event.call,
          false};
}

[[gnu::always_inline]] inline void Recorder::enqueue(const QueuedEvent& event) {
  const uint64_t ticket = queue_.draw_ticket();
  if (!queue_.has_room_for(ticket)) [[unlikely]] {
    make_room_for(ticket);
  }
  queue_.fill(ticket, event);
  if ((ticket + 1) % kEventsForOneRing == 0) doorbell_.ring();
}

void Recorder::record(Event& event, std::optional<uint64_t> held) {
  if (finder_ && event.kind <= Record::kFailure) event.site = finder_->current_site();
  QueuedEvent entry = queued(event);
  entry.held = held.value_or(QueuedEvent::kNotTold);
  enqueue(entry);
}

void Recorder::record_if_program_goes_on(const Event& drop) {
  QueuedEvent entry = queued(drop);
  entry.is_put_off = true;
  enqueue(entry);
}

bool Recorder::mark(std::string_view name) {
  if (!trace_) return false;
  QueuedEvent entry = queued({.kind = Record::kMark});
  entry.mark = new std::string(cut_to(name, kLongestMark));
  enqueue(entry);
  return true;
}

// The thread that flushes has had no processor, or is held up by the disk.
[[gnu::noinline]] void Recorder::make_room_for(uint64_t ticket) {
  for (Backoff backoff; !queue_.has_room_for(ticket);) {
    if (is_taking_.load(std::memory_order_relaxed) || !take_some()) backoff.pause();
  }
}

bool Recorder::take_some() {
  const Lock lock(lock_);
  is_taking_.store(true, std::memory_order_relaxed);
  const uint64_t count = queue_.take(kEventsForOneLock, [this](const QueuedEvent& event) {
    lock_.check_held();
    try {
      take(event);
    } catch (const std::bad_alloc&) {
      if (trace_) trace_->end(TraceEnding::kNoMemory);
    }
  });
  is_taking_.store(false, std::memory_order_relaxed);
  return count > 0;
}

void Recorder::catch_up() {
  const uint64_t drawn = queue_.drawn();
  for (Backoff backoff; queue_.taken() < drawn;) {
    if (!take_some()) backoff.pause();
  }
}

template <typename... Parts>
void Recorder::encode(const Parts&... parts) {
  if (!trace_ || trace_->has_ended()) return;
  encoder_.add(parts...);
  queue_frame_of(trace_->frame_bytes());
}

inline void Recorder::queue_frame_of(size_t least_bytes) {
  if (encoder_.pending_bytes() >= least_bytes) trace_->queue(encoder_.take_frame());
}

void Recorder::take(const QueuedEvent& queued) {
  // A thread reads the clock before it draws its ticket, and a trace's times never go back.
  nanoseconds_ = std::max(nanoseconds_, queued.nanoseconds);
  Event event{queued.kind,   queued.call, nanoseconds_, queued.thread, queued.device, queued.site,
              queued.stream, 0,           queued.bytes};
  if (event.kind == Record::kMark)
    return encode(event, *std::unique_ptr<const std::string>(queued.mark));
  event.address = queued.address;
  if (queued.is_put_off) return put_off_.push_back(event);
  if (!put_off_.empty() && event.kind == Record::kAllocate) [[unlikely]] {
    for (Event& drop : std::exchange(put_off_, {})) {
      drop.nanoseconds = nanoseconds_;
      add(drop, QueuedEvent::kNotTold);
    }
  }
  add(event, queued.held);
}

void Recorder::add(Event& event, uint64_t held) {
  const bool ends = ends_block(event);
  Totals& totals = totals_[event.device];
  if (begins_block(event)) totals.peak = std::max(totals.peak, totals.live += event.bytes);
  if (ends) totals.live -= event.bytes;
  if (finder_) {
    if (event.kind == Record::kAllocate)
      sites_.allocate(event.address, event.bytes, event.site, event.device);
    if (event.kind == Record::kRestore) event.site = sites_.restore(event.address);
    if (ends) sites_.free(event.address, event.site);
  }
  if (!trace_ || trace_->has_ended()) return;
  while (finder_ && encoder_.add_next_for(event.site, finder_->table()))
    queue_frame_of(trace_->frame_bytes());
  if (held != QueuedEvent::kNotTold && std::exchange(totals.held, held) != held) {
    Event change = event;
    change.kind = Record::kHeld;
    change.bytes = held;
    encode(change);
  }
  if (ends) event.bytes = 0;  // A reader knows.
  if (event.kind != Record::kHeld) encode(event);
}

void Recorder::describe(uint32_t ordinal, const TracedDevice& device) {
  const Lock lock(lock_);
  encode(ordinal, device);
}

void Recorder::flush() {
  for (const uint64_t drawn = queue_.drawn(); queue_.taken() < drawn && take_some();) {
  }
  if (!trace_) return;
  {
    const Lock lock(lock_);
    queue_frame_of(1);
  }
  trace_->write_queued();
}

void Recorder::finish(const std::vector<std::string>& notes) {
  if (!trace_) return;
  catch_up();
  {
    const Lock lock(lock_);
    for (const std::string& note : notes) encode(note);
    queue_frame_of(1);
    trace_->end(TraceEnding::kExit);
  }
  trace_->write_queued();
}

std::vector<CallSite> Recorder::sites() {
  if (!finder_) return {};
  catch_up();
  std::vector<UsedSite> all;
  uint64_t changes = 0;
  {
    const Lock lock(lock_);
    changes = sites_.changes();
    if (changes == changes_in_top_) return top_;
    all = sites_.all();
  }
  std::vector<CallSite> top = top_sites(finder_->table(), std::move(all));
  const Lock lock(lock_);
  top_ = top;
  changes_in_top_ = changes;
  return top;
}

std::optional<std::string> Recorder::largest_holders(uint32_t device, size_t count) {
  if (!finder_) return std::nullopt;
  catch_up();
  std::vector<CallSite> sites = top_sites(finder_->table(), [&] {
    const Lock lock(lock_);
    return sites_.holders_on(device);
  }());
  with_symbolizer([&](Symbolizer& symbolizer) {
    for (CallSite& site : sites) symbolizer.resolve(site.stack);
  });
  std::string text;
  for (const auto& [bytes, frames] : Culprits(sites).ranked_by(&SiteUsage::live_bytes, count))
    text += fmt::format("\n  {:>10}  {}", readable_bytes(bytes), frames);
  return text;
}

uint64_t Recorder::peak_bytes(uint32_t device) {
  catch_up();
  const Lock lock(lock_);
  return totals_[device].peak;
}

void Recorder::explain_bad_free(Address address) {
  if (!finder_ || bad_frees_++ >= kBadFreesExplained) return;
  const uint32_t here = finder_->current_site();
  const StackTable& table = finder_->table();
  catch_up();
  std::string text =
      fmt::format("invalid free of {:#x}, which is in no block that gpumem knows", address);
  std::vector<std::pair<const char*, Stack>> places;
  {
    const Lock lock(lock_);
    places.emplace_back("this free", table.stack(here));
    if (const std::optional<SiteTable::History> block = sites_.history(address)) {
      const std::string size = readable_bytes(block->bytes);
      text = block->freed_at
                 ? fmt::format("double free of {:#x} ({})", address, size)
                 : fmt::format("invalid free of {:#x}, {} bytes into a live block of {}", address,
                               address - block->start, size);
      places.emplace_back("allocated", table.stack(block->allocated_at));
      if (block->freed_at) places.emplace_back("freed", table.stack(*block->freed_at));
    }
  }
  with_symbolizer([&](Symbolizer& symbolizer) {
    for (auto& place : places) symbolizer.resolve(place.second);
  });
  for (const auto& [label, stack] : places) {
    text += fmt::format("\n  {:<10} {}", label, summary_of(stack, 3));
  }
  warn(text);
}

std::unique_ptr<Recorder> make_recorder(const Settings& settings,
                                        std::optional<Unwinder> unwinder) {
  std::unique_ptr<TraceWriter> trace = open_trace(settings);
  return trace || unwinder ? std::make_unique<Recorder>(unwinder, std::move(trace)) : nullptr;
}

}  // namespace gpumem
