#include "tools/analysis/page.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/base/text.h"
#include "tools/analysis/change_log.h"

// From page/files.S.
extern "C" const char gpumem_page[], gpumem_page_end[], gpumem_charts[], gpumem_charts_end[];

namespace gpumem {
namespace {

constexpr size_t kMostMarksOnPage = 10'000;

// A program's name or a path need not be UTF-8.
std::string dumped(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// As LEB128.
void pack(std::string& packed, uint64_t number) {
  for (; number >= 0x80; number >>= 7) packed += static_cast<char>(number | 0x80);
  packed += static_cast<char>(number);
}

// Twice the magnitude, and 1 more if it is negative.
void pack_signed(std::string& packed, int64_t number) {
  const auto bits = static_cast<uint64_t>(number);
  pack(packed, number < 0 ? (0 - bits) * 2 + 1 : bits * 2);
}

std::string packed_log(const ChangeLog& log, FunctionRef<uint32_t(uint32_t)> stack_of) {
  std::string packed;
  pack(packed, log.changes().size());
  for (const ChangeLog::Change& change : log.changes()) {
    pack(packed, 2 * change.device + (change.held ? 1 : 0));
    pack(packed, stack_of(change.site));
    pack_signed(packed, change.bytes);
    // Nearly all are of one allocation, for which the bytes say the rest.
    const bool is_one = change.blocks == 1 && change.calls == 1 &&
                        change.allocated_bytes == static_cast<uint64_t>(change.bytes);
    pack(packed, 2 * change.size_bits + (is_one ? 1 : 0));
    if (is_one) continue;
    pack_signed(packed, change.blocks);
    pack(packed, change.calls);
    pack(packed, change.allocated_bytes);
  }
  pack(packed, log.steps().size());
  uint64_t last = 0;
  for (const ChangeLog::Step& step : log.steps()) {
    pack(packed, step.nanoseconds - std::exchange(last, step.nanoseconds));
    pack(packed, uint64_t{2} * step.change + (step.takes_back ? 1 : 0));
  }
  return packed;
}

void write_text(std::FILE* out, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), out);
}

// As base64, without its padding.
void write_bytes(std::FILE* out, const std::string& id, std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text = fmt::format(R"(<script type="text/plain" id="{}">)", id);
  uint32_t bits = 0;
  unsigned count = 0;
  for (const char byte : bytes) {
    bits = bits << 8 | static_cast<uint8_t>(byte);
    for (count += 8; count >= 6; count -= 6) text += kDigits[bits >> (count - 6) & 63];
  }
  if (count > 0) text += kDigits[bits << (6 - count) & 63];
  write_text(out, text.append("</script>\n"));
}

}  // namespace

uint32_t PageWriter::add_frame(const Frame& frame) {
  const bool has_line = frame.line > 0;
  const bool has_file = has_line || !frame.language.empty();
  const std::string& path = has_file ? frame.file : frame.module;
  const std::string position = has_line                   ? ':' + std::to_string(frame.line)
                               : has_file || path.empty() ? ""
                                                          : fmt::format("+{:#x}", frame.offset);
  const auto [number, is_new] =
      frame_numbers_.try_emplace(frame.function + '\0' + path + position, frames_.size());
  if (is_new) frames_.push_back(dumped({frame.function, path, position, standing_of(frame)}));
  return number->second;
}

// Outermost first, without the frames that it shares with the stack before.
uint32_t PageWriter::add_stack(Stack stack) {
  symbolizer_.resolve(stack);
  std::vector<uint32_t> numbers;
  numbers.reserve(stack.size());
  for (size_t i = stack.size(); i > 0; --i) numbers.push_back(add_frame(stack[i - 1]));
  const auto rest =
      std::mismatch(numbers.begin(), numbers.end(), last_stack_.begin(), last_stack_.end()).first;
  Standing least{};
  for (const Frame& frame : stack) raise_for(least, standing_of(frame));
  pack(packed_stacks_, static_cast<uint64_t>(least));
  pack(packed_stacks_, rest - numbers.begin());
  pack(packed_stacks_, numbers.end() - rest);
  std::for_each(rest, numbers.end(), [&](uint32_t number) { pack(packed_stacks_, number); });
  stacked_frames_ += numbers.size();
  last_stack_ = std::move(numbers);
  return stack_count_++;
}

void PageWriter::name_failures(Report& report) {
  for (FailedAllocation& failure : report.failed) symbolizer_.resolve(failure.stack);
}

// Removes a shorter copy of the report from the page. False if one that is no shorter is there.
bool PageWriter::make_way_for(const Report& report) {
  const auto copy =
      std::ranges::find_if(reports_, [&](const Report& each) { return report.is_copy_of(each); });
  if (copy == reports_.end()) return true;
  if (copy->seconds >= report.seconds) return false;
  processes_.erase(processes_.begin() + (copy - reports_.begin()));
  reports_.erase(copy);
  return true;
}

void PageWriter::add_recording(Source& source, const std::optional<Window>& window) {
  ChangeLog log(most_events_each_);
  nlohmann::json marks = nlohmann::json::array();
  uint64_t marks_left_out = 0;
  uint64_t last_nanoseconds = 0;
  Findings findings = examine(source, window, [&](const Event& event) {
    last_nanoseconds = event.nanoseconds;
    if (is_segment(event.layer)) return;
    log.add(event);
    if (event.kind != Record::kMark && event.kind != Record::kFailure) return;
    if (marks.size() == kMostMarksOnPage) {
      ++marks_left_out;
    } else {
      marks.push_back({event.nanoseconds, event.kind == Record::kMark
                                              ? source.mark
                                              : "out of memory: " + readable_bytes(event.bytes)});
    }
  });
  log.finish();
  if (!make_way_for(findings.report)) return;

  std::vector<std::optional<uint32_t>> stacks(source.sites.size());
  const auto stack_of = [&](uint32_t site) {
    if (!stacks[site]) stacks[site] = add_stack(source.sites[site]);
    return *stacks[site];
  };
  nlohmann::json more{{"events", packed_events_.size()},   {"end", last_nanoseconds},
                      {"slice", log.slice_nanoseconds()},  {"marks", std::move(marks)},
                      {"marksLeftOut", marks_left_out},    {"leaks", nlohmann::json::array()},
                      {"growth", nlohmann::json::array()}, {"failure", nlohmann::json::array()}};
  packed_events_.push_back(packed_log(log, stack_of));
  for (const Leak& leak : findings.leaks)
    more["leaks"].push_back({stack_of(leak.site), leak.pinned, leak.bytes, leak.blocks});
  for (const auto& [usage, site] : findings.sites) {
    if (site == 0) continue;
    if (usage.growth_bytes != 0) more["growth"].push_back({stack_of(site), usage.growth_bytes});
    if (usage.spilled_bytes > 0) more["spilled"].push_back({stack_of(site), usage.spilled_bytes});
    if (usage.bytes_at_failure > 0)
      more["failure"].push_back({stack_of(site), usage.bytes_at_failure});
  }
  name_failures(findings.report);
  findings.report.histories.clear();
  processes_.push_back(fmt::format("[{},{}]", to_json_text(findings.report, -1), dumped(more)));
  reports_.push_back(std::move(findings.report));
}

void PageWriter::add_report(Report report) {
  const auto is_same = [&](const Report& each) {
    return each.backend == kRecording && report.is_of_same_process(each);
  };
  if (std::any_of(reports_.begin(), reports_.end(), is_same) || !make_way_for(report)) return;
  nlohmann::json more;
  for (const char* list : {"sites", "growth", "leaks", "failure"})
    more[list] = nlohmann::json::array();
  name_failures(report);
  for (auto& [usage, frames] : std::exchange(report.pinned_sites, {})) {
    if (usage.leaked_bytes > 0)
      more["leaks"].push_back(
          {add_stack(std::move(frames)), true, usage.leaked_bytes, usage.live_blocks});
  }
  if (report.sites.empty()) {
    const MemoryReport all = report.totals();
    SiteUsage& usage = report.sites.emplace_back().usage;
    usage.calls = all.allocations;
    usage.bytes_at_peak = all.peak_live_bytes;
    usage.live_bytes = all.live_bytes;
    usage.live_blocks = all.live_blocks;
  }
  for (auto& [usage, frames] : std::exchange(report.sites, {})) {
    const uint32_t stack = add_stack(std::move(frames));
    more["sites"].push_back({stack, usage.bytes_at_peak, usage.live_bytes, usage.live_blocks,
                             usage.calls, usage.allocated_bytes});
    if (usage.growth_bytes != 0) more["growth"].push_back({stack, usage.growth_bytes});
    if (usage.leaked_bytes > 0)
      more["leaks"].push_back({stack, false, usage.leaked_bytes, usage.live_blocks});
    if (usage.spilled_bytes > 0) more["spilled"].push_back({stack, usage.spilled_bytes});
    if (usage.bytes_at_failure > 0) more["failure"].push_back({stack, usage.bytes_at_failure});
  }
  processes_.push_back(fmt::format("[{},{}]", to_json_text(report, -1), dumped(more)));
  report.histories.clear();
  reports_.push_back(std::move(report));
}

void PageWriter::end_run(const std::string& name) {
  Report report = merge_reports(std::exchange(reports_, {}));
  for (const std::string& module : symbolizer_.changed()) {
    if (modules_noted_.insert(module).second) note_changed_module(module, report.notes);
  }
  if (!report.failed.empty())
    report.notes.push_back("Out of memory: " + to_text(report.failed.back()) + ".");
  runs_.push_back(fmt::format(R"({{"name":{},"report":{},"processes":[{}]}})", dumped(name),
                              to_json_text(report, -1), join(std::exchange(processes_, {}), ",")));
}

void PageWriter::write(std::FILE* out) const {
  constexpr std::string_view kMarker = "{{DATA}}";
  const std::string_view page(gpumem_page, gpumem_page_end);
  write_text(out, page.substr(0, page.find(kMarker)));
  std::string index = R"(<script type="application/json" id="index">)";
  // A "<" can only be inside a string, where escaping it keeps a name from ending the script.
  for (const char c :
       fmt::format(R"({{"stacks":{},"stackedFrames":{},"frames":[{}],"runs":[{}]}})", stack_count_,
                   stacked_frames_, join(frames_, ","), join(runs_, ","))) {
    c == '<' ? index += "\\u003c" : index += c;
  }
  write_text(out, index.append("</script>\n"));
  write_bytes(out, "charts", {gpumem_charts, gpumem_charts_end});
  write_bytes(out, "stacks", packed_stacks_);
  for (size_t i = 0; i < packed_events_.size(); ++i)
    write_bytes(out, fmt::format("events{}", i), packed_events_[i]);
  write_text(out, page.substr(page.find(kMarker) + kMarker.size()));
}

}  // namespace gpumem
