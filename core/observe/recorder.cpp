#include "core/observe/recorder.h"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <cerrno>

#include "core/base/system_calls.h"
#include "core/base/text.h"
#include "core/os/identity.h"
#include "core/os/output.h"
#include "core/report/destination.h"
#include "core/stacks/symbolizer.h"

namespace gpumem {
namespace {

constexpr int kBadFreesExplained = 5;

uint64_t thread_id() {
  [[gnu::tls_model("initial-exec")]] static thread_local uint64_t id = 0;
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
  auto trace = std::make_unique<TraceWriter>(descriptor, path, settings.trace_max);
  trace->add(TracedProcess{static_cast<uint64_t>(getpid()), process_rank(),
                           static_cast<uint64_t>(time_of_day().count()),
                           program_invocation_short_name, host_name()});
  trace->flush();
  return trace;
}

}  // namespace

void Recorder::record(Event& event, std::optional<uint64_t> held) {
  if (unwinder_ && event.kind <= Record::kFailure) event.site = current_site();
  const Lock lock(lock_);
  if (!put_off_.empty() && event.kind == Record::kAllocate) [[unlikely]] {
    for (Event& drop : std::exchange(put_off_, {})) add(drop, std::nullopt);
  }
  add(event, held);
}

void Recorder::record_if_program_goes_on(const Event& drop) {
  const Lock lock(lock_);
  put_off_.push_back(drop);
}

void Recorder::add(Event& event, std::optional<uint64_t> held) {
  const bool ends = ends_block(event);
  Totals& totals = totals_[event.device];
  if (begins_block(event)) totals.peak = std::max(totals.peak, totals.live += event.bytes);
  if (ends) totals.live -= event.bytes;
  if (unwinder_) {
    if (event.kind == Record::kAllocate)
      sites_.allocate(event.address, event.bytes, event.site, event.device);
    if (event.kind == Record::kRestore) event.site = sites_.restore(event.address);
    if (ends) sites_.free(event.address, event.site);
  }
  if (!trace_) return;
  stamp(event);
  if (held && std::exchange(totals.held, *held) != *held) {
    Event change = event;
    change.kind = Record::kHeld;
    change.bytes = *held;
    trace_->add(change);
  }
  if (ends) event.bytes = 0;  // A reader knows.
  if (event.kind != Record::kHeld) trace_->add(event);
}

bool Recorder::mark(std::string_view name) {
  if (!trace_) return false;
  const Lock lock(lock_);
  Event event;
  event.kind = Record::kMark;
  stamp(event);
  trace_->add(event, name);
  return true;
}

void Recorder::describe(uint32_t ordinal, const TracedDevice& device) {
  const Lock lock(lock_);
  if (trace_) trace_->add(ordinal, device);
}

void Recorder::flush() {
  const Lock lock(lock_);
  if (trace_) trace_->flush();
}

void Recorder::finish(const std::vector<std::string>& notes) {
  if (!trace_) return;
  const Lock lock(lock_);
  for (const std::string& note : notes) trace_->add(note);
  trace_->finish();
}

std::vector<SiteView> Recorder::sites() {
  const Lock lock(lock_);
  return sites_.all();
}

std::optional<std::string> Recorder::largest_holders(uint32_t device, size_t count) {
  if (!unwinder_) return std::nullopt;
  std::vector<CallSite> sites = top_sites([&] {
    const Lock lock(lock_);
    return sites_.holders_on(device);
  }());
  with_symbolizer([&](Symbolizer& symbolizer) {
    for (CallSite& site : sites) symbolizer.resolve(site.stack);
  });
  sites = joined_by_summary(sites);
  std::string text;
  for (const CallSite* site : ranked(sites, &SiteUsage::live_bytes, count)) {
    text += fmt::format("\n  {:>10}  {}", readable_bytes(site->usage.live_bytes),
                        summary_of(site->stack));
  }
  return text;
}

uint64_t Recorder::peak_bytes(uint32_t device) {
  const Lock lock(lock_);
  return totals_[device].peak;
}

void Recorder::explain_bad_free(Address address) {
  if (!unwinder_ || bad_frees_++ >= kBadFreesExplained) return;
  const uint32_t here = current_site();
  std::string text =
      fmt::format("invalid free of {:#x}, which is in no block that gpumem knows", address);
  std::vector<std::pair<const char*, Stack>> places;
  {
    const Lock lock(lock_);
    places.emplace_back("this free", sites_.stack(here));
    if (const std::optional<SiteTable::History> block = sites_.history(address)) {
      const std::string size = readable_bytes(block->bytes);
      text = block->freed_at
                 ? fmt::format("double free of {:#x} ({})", address, size)
                 : fmt::format("invalid free of {:#x}, {} bytes into a live block of {}", address,
                               address - block->start, size);
      places.emplace_back("allocated", sites_.stack(block->allocated_at));
      if (block->freed_at) places.emplace_back("freed", sites_.stack(*block->freed_at));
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

inline void Recorder::stamp(Event& event) {
  event.thread = thread_id();
  event.nanoseconds = clock_.nanoseconds();
}

[[gnu::noinline]] uint32_t Recorder::current_site() {
  const void* floor = __builtin_frame_address(0);
  {
    const Lock lock(lock_);
    if (const uint32_t recent = recent_.find(floor)) return recent;
  }
  RawStack raw = unwinder_->capture(floor);
  const uint32_t site = site_of(raw.addresses);
  const Lock lock(lock_);
  recent_.add(floor, raw, site);
  return site;
}

uint32_t Recorder::site_of(std::span<void*> addresses) {
  {
    const Lock lock(lock_);
    if (const uint32_t known = sites_.find(addresses)) return known;
  }
  Stack stack = unwinder_->locate(addresses);  // Not under the lock: it reads the file system.
  const Lock lock(lock_);
  if (const uint32_t known = sites_.find(addresses)) return known;
  if (trace_) trace_->add(stack);
  return sites_.add(addresses, std::move(stack));
}

std::unique_ptr<Recorder> make_recorder(const Settings& settings,
                                        std::optional<Unwinder> unwinder) {
  std::unique_ptr<TraceWriter> trace = open_trace(settings);
  return trace || unwinder ? std::make_unique<Recorder>(unwinder, std::move(trace)) : nullptr;
}

}  // namespace gpumem
