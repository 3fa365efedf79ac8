#include <fmt/format.h>

#include <cmath>
#include <set>

#include "core/base/text.h"
#include "tools/analysis/analysis.h"

namespace gpumem {
namespace {

constexpr size_t kOutliersNamed = 5;
constexpr size_t kMostHistories = 16;
constexpr size_t kMostNotes = 10;

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[(values.size() - 1) / 2];
}

std::string first_few(std::vector<std::string> names, size_t count) {
  names.resize(std::min(names.size(), kOutliersNamed));
  if (count > names.size()) names.push_back(fmt::format("and {} more", count - names.size()));
  return join(names, ", ");
}

// An outlier is a quarter away from the median, and five times as far as is typical.
void note_outliers(const std::vector<Report>& reports, const char* title,
                   uint64_t MemoryReport::*measure, std::string (*show)(size_t),
                   std::vector<std::string>& notes) {
  if (reports.size() < 3) return;
  std::vector<double> values;
  values.reserve(reports.size());
  for (const Report& report : reports)
    values.push_back(static_cast<double>(report.totals().*measure));
  const double median = median_of(values);
  std::vector<double> distances = values;
  for (double& each : distances) each = std::abs(each - median);
  const double least = std::max(median / 4, 5 * median_of(distances));
  std::multimap<double, const Report*, std::greater<>> outliers;
  for (size_t i = 0; i < reports.size(); ++i) {
    if (distances[i] > least) outliers.emplace(distances[i], &reports[i]);
  }
  std::vector<std::string> names;
  for (const auto& [distance, report] : outliers) {
    if (names.size() == kOutliersNamed) break;
    names.push_back(
        fmt::format("{} has {}", report->process_name(), show(report->totals().*measure)));
  }
  if (names.empty()) return;
  notes.push_back(fmt::format("Outliers in {} (median {}): {}.", title,
                              show(static_cast<size_t>(std::min(median, 1e18))),
                              first_few(names, outliers.size())));
}

std::optional<std::string> missing_ranks(const std::vector<Report>& reports) {
  std::set<uint64_t> present;
  uint64_t count = 0;
  for (const Report& report : reports) {
    if (report.rank.value_or(-1) < 0) continue;
    present.insert(*report.rank);
    count = std::max({count, report.ranks, *present.rbegin() + 1});
  }
  std::vector<std::string> names;
  for (uint64_t rank = 0; rank < count && names.size() < kOutliersNamed; ++rank) {
    if (!present.contains(rank)) names.push_back(std::to_string(rank));
  }
  if (names.empty()) return std::nullopt;
  return fmt::format("Of {} ranks, these have no file here: {}.", count,
                     first_few(names, count - present.size()));
}

// The run is that of the process that began last. One `gpumem run` may start its processes one
// after another, but the ranks of a job are there together.
std::optional<std::string> files_of_other_runs(const std::vector<Report>& reports) {
  constexpr double kLongestGap = 1;
  std::multimap<double, const Report*, std::greater<>> by_end;
  const Report* newest = reports.data();
  for (const Report& each : reports) {
    if (each.began_unix_seconds > 0) by_end.emplace(each.began_unix_seconds + each.seconds, &each);
    if (each.began_unix_seconds > newest->began_unix_seconds) newest = &each;
  }
  std::vector<std::string> names;
  double began = newest->began_unix_seconds;
  for (const auto& [end, report] : by_end) {
    const bool are_named = !report->run.empty() && !newest->run.empty();
    if (are_named ? report->run != newest->run : end + kLongestGap < began) {
      names.push_back(report->process_name());
    } else {
      began = std::min(began, report->began_unix_seconds);
    }
  }
  if (names.empty()) return std::nullopt;
  return "These seem to be from another run than the newest file: " +
         first_few(names, names.size()) + ".";
}

std::optional<std::string> unfinished(const std::vector<Report>& reports) {
  std::vector<std::string> names;
  for (const Report& each : reports) {
    if (each.state == kKilled || each.state == kStillRunning)
      names.push_back(each.process_name() + " was " + each.state);
  }
  if (names.empty()) return std::nullopt;
  return "Not every process had exited: " + first_few(names, names.size()) + ".";
}

// Of one process's reports, and of its recordings, the one that goes on longest stays.
void drop_copies(std::vector<Report>& reports) {
  std::vector<Report> kept;
  std::multimap<int, size_t> by_pid;
  for (Report& each : reports) {
    const auto [first, last] = by_pid.equal_range(each.pid);
    const auto same = std::find_if(
        first, last, [&](const auto& entry) { return each.is_copy_of(kept[entry.second]); });
    if (same == last) {
      by_pid.emplace(each.pid, kept.size());
      kept.push_back(std::move(each));
    } else if (Report& other = kept[same->second];
               std::pair(each.seconds, each.histories.size()) >
               std::pair(other.seconds, other.histories.size())) {
      other = std::move(each);
    }
  }
  reports = std::move(kept);
}

}  // namespace

std::vector<std::string> doubts_about(const std::vector<Report>& reports) {
  std::vector<std::string> doubts;
  for (const auto find : {missing_ranks, files_of_other_runs, unfinished}) {
    if (auto doubt = reports.size() > 1 ? find(reports) : std::nullopt) doubts.push_back(*doubt);
  }
  return doubts;
}

void join_files_of_one_process(std::vector<Report>& reports) {
  drop_copies(reports);
  std::multimap<int, Report> recordings;
  std::vector<Report> joined;
  for (Report& each : reports) {
    if (each.backend != kRecording) {
      joined.push_back(std::move(each));
      continue;
    }
    const int pid = each.pid;
    recordings.emplace(pid, std::move(each));
  }
  for (Report& report : joined) {
    const auto [first, last] = recordings.equal_range(report.pid);
    const auto same = std::find_if(
        first, last, [&](const auto& each) { return report.is_of_same_process(each.second); });
    if (same == last) continue;
    Report trace = std::move(recordings.extract(same).mapped());
    report.histories = std::move(trace.histories);
    report.sizes = std::move(trace.sizes);
  }
  for (auto& [pid, recording] : recordings) joined.push_back(std::move(recording));
  reports = std::move(joined);
}

Report merge_reports(std::vector<Report> reports) {
  if (reports.size() == 1) return std::move(reports[0]);
  Report merged;
  merged.program = reports[0].program;
  merged.backend = reports[0].backend;
  merged.processes = 0;
  merged.state = reports[0].state;
  merged.notes = doubts_about(reports);
  note_outliers(reports, "peak live bytes", &MemoryReport::peak_live_bytes, readable_bytes,
                merged.notes);
  note_outliers(reports, "allocations", &MemoryReport::allocations, readable_count, merged.notes);
  note_outliers(reports, "bytes never freed", &MemoryReport::live_bytes, readable_bytes,
                merged.notes);
  note_outliers(reports, "failed allocations", &MemoryReport::failures, readable_count,
                merged.notes);
  std::map<std::string, MemoryReport> devices;
  std::map<uint64_t, uint64_t> sizes;
  std::set<std::string> notes;
  for (Report& report : reports) {
    merged.processes += report.processes;
    merged.seconds = std::max(merged.seconds, report.seconds);
    merged.ranks = std::max(merged.ranks, report.ranks);
    if (report.state != merged.state) merged.state.clear();
    if (merged.began_unix_seconds == 0 || report.began_unix_seconds < merged.began_unix_seconds)
      merged.began_unix_seconds = report.began_unix_seconds;
    for (FailedAllocation& failure : report.failed) {
      if (failure.process.empty()) failure.process = report.process_name();
      keep_failure(merged.failed, std::move(failure));
    }
    merged.pinned_sites.insert(merged.pinned_sites.end(), report.pinned_sites.begin(),
                               report.pinned_sites.end());
    if (report.program != merged.program) merged.program = "several programs";
    if (report.backend != merged.backend)
      merged.backend = kRecording;  // Hit rates would not compare.
    for (const MemoryReport& device : report.devices) {
      const std::string key =
          device.uuid.empty() ? fmt::format("{}/{}", report.host, device.ordinal) : device.uuid;
      const auto [entry, is_new] = devices.try_emplace(key, device);
      if (!is_new) entry->second.add(device);
    }
    merged.pinned.add(report.pinned);
    if (merged.advice.empty()) merged.advice = report.advice;
    merged.sites.insert(merged.sites.end(), report.sites.begin(), report.sites.end());
    for (const SizeRange& range : report.sizes) sizes[range.up_to_bytes] += range.allocations;
    for (History& history : report.histories) {
      history.name = report.process_name() + ", " + history.name;
      if (merged.histories.size() < kMostHistories) merged.histories.push_back(std::move(history));
    }
    for (const std::string& note : report.notes) {
      if (notes.size() < kMostNotes && notes.insert(note).second)
        merged.notes.push_back(report.process_name() + ": " + note);
    }
  }
  for (auto& [key, device] : devices) merged.devices.push_back(std::move(device));
  std::stable_sort(merged.devices.begin(), merged.devices.end(), [](const auto& a, const auto& b) {
    return a.peak_live_bytes > b.peak_live_bytes;
  });
  for (const auto& [bytes, allocations] : sizes) merged.sizes.push_back({bytes, allocations});
  merged.join_sites();
  merged.notes.emplace_back(
      "Peaks are sums of each process's own, which need not have come at one time.");
  return merged;
}

}  // namespace gpumem
