// What a run did, as plain data. docs/report.md describes each field.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/model/call_site.h"
#include "core/model/spill_use.h"
#include "core/model/statistics.h"
#include "core/stacks/ledger.h"

namespace gpumem {

inline constexpr int kReportFormatVersion = 1;

struct DriverCalls {
  uint64_t allocations = 0;
  double allocation_seconds = 0;
  uint64_t releases = 0;
  double release_seconds = 0;
  uint64_t fence_calls = 0;
  uint64_t events = 0;
};

struct Waits {
  uint64_t made = 0;
  uint64_t skipped = 0;
  uint64_t paid_later = 0;
  double seconds = 0;
};

struct FreeModeUse {
  std::string mode;
  std::string reason;
  std::string explanation;
  uint64_t frees = 0;
};

// With GPUMEM_USE_POOL=0: the allocations that a cache would have served, and the time they took.
struct PoolingEstimate {
  uint64_t hits = 0;
  double allocation_seconds = 0;
};

// Whether gpumem helped.
struct TimeUse {
  double in_calls_seconds = 0;  // In the program's allocations and frees, with their waits.
  double saved_seconds = 0;     // An estimate.
};

// One device, or pinned host memory.
struct MemoryReport {
  int ordinal = -1;
  std::string name;
  std::string uuid;
  uint64_t total_bytes = 0;

  std::map<std::string, uint64_t> calls;
  uint64_t allocations = 0;
  uint64_t frees = 0;
  uint64_t hits = 0;
#define GPUMEM_COUNTER(name) uint64_t name = 0;
  GPUMEM_COUNTERS(GPUMEM_COUNTER)
#undef GPUMEM_COUNTER

  uint64_t peak_live_bytes = 0;
  uint64_t peak_held_bytes = 0;
  uint64_t held_bytes = 0;
  uint64_t live_blocks = 0;
  uint64_t live_bytes = 0;

  DriverCalls driver;
  Waits waits;
  std::vector<FreeModeUse> free_modes;  // Most used first.
  PoolingEstimate estimate;
  TimeUse time;
  std::map<std::string, uint64_t> left_to_driver;  // Allocations, by the reason.
  std::vector<FrameworkPool> framework_pools;
  SpillUse spill;
  ProcessUse process;  // When it was largest.

  void add(const MemoryReport& other);
  void sort_free_modes();
  uint64_t failures_met() const { return failures - std::min(failures, absorbed); }
  double hit_rate() const {
    return allocations == 0 ? 0 : static_cast<double>(hits) / static_cast<double>(allocations);
  }
};

// The most that was live and held, and the allocations made, in the stretch that begins here.
struct Moment {
  double seconds = 0;
  uint64_t live_bytes = 0;
  uint64_t held_bytes = 0;
  uint64_t allocations = 0;
};

struct Mark {
  double seconds = 0;
  std::string name;
};

struct History {
  std::string name;
  std::vector<Moment> moments;
  std::vector<Mark> marks;
};

struct SizeRange {
  uint64_t up_to_bytes = 0;
  uint64_t allocations = 0;
};

// One that the program met.
struct FailedAllocation {
  // `live` and `held` are its memory's bytes just then.
  static FailedAllocation of(const Event& event, uint64_t live, uint64_t held, Stack frames);

  double seconds = 0;
  int device = -1;  // -1 for pinned memory.
  std::string call;
  uint64_t bytes = 0;
  uint64_t live_bytes = 0;
  uint64_t held_bytes = 0;
  std::string process;  // Only in a merged report.
  Stack stack;
};

// A report's `state`. It is empty if the file does not say, or processes differ.
inline constexpr std::string_view kStillRunning = "running";
inline constexpr std::string_view kExited = "exited";
inline constexpr std::string_view kKilled = "killed";
inline constexpr std::string_view kReplaced = "replaced";  // By exec.

// The `backend` of a report that was worked out from a trace or a log, and knows nothing of hits.
inline constexpr std::string_view kRecording = "recording";

struct Report {
  std::string program;
  int pid = 0;
  std::string host;
  std::optional<int> rank;
  uint64_t ranks = 0;  // 0 if it is not known.
  std::string run;
  double began_unix_seconds = 0;
  std::string state;
  uint64_t processes = 1;
  double seconds = 0;
  std::string backend;
  std::map<std::string, std::string> settings;
  std::vector<MemoryReport> devices;
  MemoryReport pinned;
  std::vector<CallSite> sites;
  std::vector<CallSite> pinned_sites;
  std::vector<FailedAllocation> failed;
  std::vector<std::string> notes;
  std::string advice;              // The one setting that would help, and why. Often empty.
  std::vector<History> histories;  // These two only from a recording.
  std::vector<SizeRange> sizes;

  MemoryReport totals() const;
  std::string process_name() const;  // "rank 2 on node7"
  bool is_of_same_process(const Report& other) const;
  bool is_copy_of(const Report& other) const;  // Also a later or earlier one of the same kind.
  void notice_death();  // A process of this host that was running, and is gone, has been killed.
  void resolve_sites();
  void join_sites();  // Those with the same stack.
};

void note_changed_module(const std::string& module, std::vector<std::string>& notes);

std::string to_text(const Report& report);
std::string to_text(const FailedAllocation& failure);
std::string to_one_line(const Report& report);
std::string to_json_text(const Report& report, int indent = 2);

// Throws a std::runtime_error that gives the place.
Report from_json_text(std::string_view text);

}  // namespace gpumem
