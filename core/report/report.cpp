#include "core/report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/os/identity.h"
#include "core/stacks/symbolizer.h"

namespace gpumem {

void MemoryReport::add(const MemoryReport& other) {
  using M = MemoryReport;
#define GPUMEM_MEMBER(name) &M::name,
  for (const auto field :
       {GPUMEM_COUNTERS(GPUMEM_MEMBER) & M::allocations, &M::frees, &M::hits, &M::peak_live_bytes,
        &M::peak_held_bytes, &M::held_bytes, &M::live_blocks, &M::live_bytes}) {
#undef GPUMEM_MEMBER
    this->*field += other.*field;
  }
  for (const auto& [call, count] : other.calls) calls[call] += count;
  for (const auto& [reason, count] : other.left_to_driver) left_to_driver[reason] += count;
  time = {time.in_calls_seconds + other.time.in_calls_seconds,
          time.saved_seconds + other.time.saved_seconds};
  const DriverCalls& more = other.driver;
  driver = {
      driver.allocations + more.allocations, driver.allocation_seconds + more.allocation_seconds,
      driver.releases + more.releases,       driver.release_seconds + more.release_seconds,
      driver.fence_calls + more.fence_calls, driver.events + more.events};
  waits = {waits.made + other.waits.made, waits.skipped + other.waits.skipped,
           waits.paid_later + other.waits.paid_later, waits.seconds + other.waits.seconds};
  estimate = {estimate.hits + other.estimate.hits,
              estimate.allocation_seconds + other.estimate.allocation_seconds};
  for (const FreeModeUse& use : other.free_modes) {
    const auto same = std::find_if(free_modes.begin(), free_modes.end(),
                                   [&](const auto& each) { return each.reason == use.reason; });
    if (same == free_modes.end()) {
      free_modes.push_back(use);
    } else {
      same->frees += use.frees;
    }
  }
  sort_free_modes();
  spill.card_bytes = std::max(spill.card_bytes - spill.peak_bytes,
                              other.spill.card_bytes - other.spill.peak_bytes) +
                     spill.peak_bytes + other.spill.peak_bytes;
  spill = {spill.bytes + other.spill.bytes, spill.peak_bytes + other.spill.peak_bytes,
           std::max(spill.seconds, other.spill.seconds), spill.card_bytes};
  for (const auto field : kProcessUseFields) process.*field += other.process.*field;
  for (const FrameworkPool& pool : other.framework_pools) {
    auto same = std::find_if(framework_pools.begin(), framework_pools.end(),
                             [&](const auto& each) { return each.name == pool.name; });
    if (same == framework_pools.end()) same = framework_pools.insert(same, {pool.name});
    using P = FrameworkPool;
    for (const auto field : {&P::allocations, &P::live_bytes, &P::peak_live_bytes, &P::held_bytes,
                             &P::peak_held_bytes})
      (*same).*field += pool.*field;
  }
}

FailedAllocation FailedAllocation::of(const Event& event, uint64_t live, uint64_t held,
                                      Stack frames) {
  return {static_cast<double>(event.nanoseconds) / 1e9,
          event.device == kPinnedHost ? -1 : static_cast<int>(event.device),
          std::string(what_failed(event)),
          event.bytes,
          live,
          held,
          "",
          std::move(frames)};
}

void MemoryReport::sort_free_modes() {
  std::stable_sort(free_modes.begin(), free_modes.end(),
                   [](const auto& a, const auto& b) { return a.frees > b.frees; });
}

MemoryReport Report::totals() const {
  MemoryReport all;
  for (const MemoryReport& device : devices) all.add(device);
  return all;
}

std::string Report::process_name() const {
  if (pid == 0 && !rank) return program;
  const std::string name = rank ? fmt::format("rank {}", *rank) : fmt::format("pid {}", pid);
  return host.empty() ? name : name + " on " + host;
}

void Report::notice_death() {
  if (state == kStillRunning && pid > 0 && host == host_name() &&
      state_of_process(pid) == ProcessState::kGone)
    state = kKilled;
}

// Release 0.1.0's reports do not say when they began.
bool Report::is_of_same_process(const Report& other) const {
  const bool began_together = began_unix_seconds == 0 || other.began_unix_seconds == 0 ||
                              std::abs(began_unix_seconds - other.began_unix_seconds) < 1e-5;
  return pid != 0 && began_together &&
         std::tie(pid, host, program, rank) ==
             std::tie(other.pid, other.host, other.program, other.rank);
}

bool Report::is_copy_of(const Report& other) const {
  // Without their starts, two runs in containers could look like one.
  const bool have_starts = began_unix_seconds != 0 && other.began_unix_seconds != 0;
  return backend == other.backend && is_of_same_process(other) &&
         (have_starts || seconds == other.seconds);
}

void note_changed_module(const std::string& module, std::vector<std::string>& notes) {
  std::string note = module + " is no longer the file that ran, so its frames have no names.";
  if (std::find(notes.begin(), notes.end(), note) == notes.end()) notes.push_back(std::move(note));
}

void Report::resolve_sites() {
  if (sites.empty() && pinned_sites.empty() &&
      std::all_of(failed.begin(), failed.end(), [](auto& each) { return each.stack.empty(); }))
    return;
  with_symbolizer([&](Symbolizer& symbolizer) {
    for (CallSite& site : sites) symbolizer.resolve(site.stack);
    for (CallSite& site : pinned_sites) symbolizer.resolve(site.stack);
    for (FailedAllocation& failure : failed) symbolizer.resolve(failure.stack);
    for (const std::string& module : symbolizer.changed()) note_changed_module(module, notes);
  });
  join_sites();
}

static void join_same_stacks(std::vector<CallSite>& sites) {
  std::map<std::string, CallSite> by_stack;
  for (CallSite& site : sites) {
    std::string key;
    for (const Frame& frame : site.stack) {
      key += frame.identity();
    }
    CallSite& joined = by_stack[key];
    joined.stack = std::move(site.stack);
    joined.usage.add(site.usage);
  }
  sites.clear();
  for (auto& [key, site] : by_stack) sites.push_back(std::move(site));
  std::stable_sort(sites.begin(), sites.end(), [](const auto& a, const auto& b) {
    return a.usage.bytes_at_peak > b.usage.bytes_at_peak;
  });
}

void Report::join_sites() {
  join_same_stacks(sites);
  join_same_stacks(pinned_sites);
}

}  // namespace gpumem
