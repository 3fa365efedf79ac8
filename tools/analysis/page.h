// The report as one HTML page that needs nothing else. page/data.js reads what this writes.
#pragma once

#include <tsl/robin_map.h>

#include <cstdio>

#include "core/stacks/symbolizer.h"
#include "tools/analysis/analysis.h"

namespace gpumem {

// Takes one or two runs, each as one or more processes. The second run is the baseline.
class PageWriter {
 public:
  // Over all processes. It bounds the page's size, and the memory that a browser needs for it.
  static constexpr size_t kMostEvents = 16'000'000;

  explicit PageWriter(size_t processes) : most_events_each_(kMostEvents / processes) {}

  // Throws a ReadError if the window is not in the recording.
  void add_recording(Source& source, const std::optional<Window>& window);
  void add_report(Report report);  // It is left out if the run has its process's recording.
  void end_run(const std::string& name);

  void write(std::FILE* out) const;

 private:
  bool make_way_for(const Report& report);
  void name_failures(Report& report);
  uint32_t add_frame(const Frame& frame);
  uint32_t add_stack(Stack stack);

  size_t most_events_each_;
  Symbolizer symbolizer_;
  std::set<std::string> modules_noted_;

  // These lists hold JSON.
  std::vector<std::string> frames_;
  std::vector<std::string> processes_;  // Of the run that is being added, as are the reports.
  std::vector<std::string> runs_;
  std::vector<Report> reports_;

  tsl::robin_map<std::string, uint32_t> frame_numbers_;
  std::vector<uint32_t> last_stack_;
  uint32_t stack_count_ = 0;
  uint64_t stacked_frames_ = 0;
  std::string packed_stacks_;
  std::vector<std::string> packed_events_;
};

}  // namespace gpumem
