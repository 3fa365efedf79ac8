#include "tools/cli/top_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/stacks/culprits.h"

namespace gpumem {
namespace {

constexpr size_t kSitesOfAProcess = 3;
constexpr auto kColumns = "{:>7}  {:<14.14} {:>6} {:>10} {:>10} {:>10} {:>9} {:>9}";

std::vector<const MemoryReport*> memories_of(const Report& report) {
  std::vector<const MemoryReport*> memories;
  for (const MemoryReport& device : report.devices) memories.push_back(&device);
  if (report.pinned.allocations > 0) memories.push_back(&report.pinned);
  return memories;
}

// Since the `earlier` report, which is empty for a process that is new.
std::string rate_of(uint64_t MemoryReport::*calls, const MemoryReport& memory, const Report& report,
                    const Report& earlier) {
  uint64_t count = memory.*calls;
  for (const MemoryReport* each : memories_of(earlier)) {
    if (each->ordinal == memory.ordinal) count = excess(count, each->*calls);
  }
  const double seconds = report.seconds - earlier.seconds;
  return readable_count(seconds > 0 ? std::llround(static_cast<double>(count) / seconds) : 0);
}

std::string line_for(const MemoryReport& memory, const Report& report, const Report& earlier) {
  const std::string rank = report.rank ? fmt::format("{}:", *report.rank) : "";
  return fmt::format(fmt::runtime(kColumns), report.pid, rank + printable(report.program),
                     memory.ordinal < 0 ? "pinned" : std::to_string(memory.ordinal),
                     readable_bytes(memory.live_bytes),
                     readable_bytes(excess(memory.held_bytes, memory.live_bytes)),
                     readable_bytes(memory.peak_live_bytes),
                     rate_of(&MemoryReport::allocations, memory, report, earlier),
                     rate_of(&MemoryReport::frees, memory, report, earlier));
}

}  // namespace

std::vector<std::string> TopView::update(std::vector<Report> reports) {
  const auto order = [](const Report& each) {
    return std::pair(~each.totals().live_bytes, each.pid);
  };
  std::sort(reports.begin(), reports.end(),
            [&](const Report& one, const Report& other) { return order(one) < order(other); });
  std::vector<std::string> lines{fmt::format(fmt::runtime(kColumns), "PID", "PROGRAM", "DEVICE",
                                             "LIVE", "IDLE", "PEAK", "ALLOCS/S", "FREES/S")};
  auto before = std::exchange(last_, {});
  for (Report& report : reports) {
    const std::pair key(report.host, report.pid);
    if (before[key].seconds > report.seconds)
      before[key] = {};  // The pid is another process's now.
    for (const MemoryReport* memory : memories_of(report)) {
      lines.push_back(line_for(*memory, report, before[key]));
      const SpillUse& spill = memory->spill;
      if (spill.peak_bytes == 0) continue;
      const std::string verdict =
          memory->failures_met() > 0
              ? "which was not enough"
              : fmt::format("so a card of {} would do", readable_bytes(spill.card_bytes));
      lines.push_back(fmt::format("{:>19}  on the host; up to {} for {}, {}",
                                  readable_bytes(spill.bytes), readable_bytes(spill.peak_bytes),
                                  readable_seconds(spill.seconds), verdict));
    }
    for (CallSite& site : report.sites) symbolizer_.resolve(site.stack);
    report.join_sites();
    for (const auto& [bytes, frames] :
         Culprits(report.sites).ranked_by(&SiteUsage::live_bytes, kSitesOfAProcess))
      lines.push_back(fmt::format("{:>19}  {}", readable_bytes(bytes), frames));
    for (const auto& [bytes, frames] :
         Culprits(report.sites).ranked_by(&SiteUsage::spilled_bytes, 1))
      lines.push_back(fmt::format("{:>19}  spilled for {}", readable_bytes(bytes), frames));
    last_[key] = std::move(report);
  }
  if (reports.empty())
    lines.emplace_back(
        "None of your processes is using CUDA under gpumem. Start one with `gpumem run`.");
  return lines;
}

}  // namespace gpumem
