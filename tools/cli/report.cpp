// gpumem report
#include <filesystem>

#include "core/settings/values.h"
#include "tools/analysis/analysis.h"
#include "tools/analysis/exports.h"
#include "tools/analysis/page.h"
#include "tools/cli/commands.h"
#include "tools/cli/failure.h"
#include "tools/cli/input.h"
#include "tools/cli/output_file.h"

namespace gpumem {
namespace {

struct ReportOptions {
  std::vector<std::string> files;
  std::vector<std::string> baseline;
  std::string format;
  std::string output;
  std::string from;
  std::string to;
};

std::optional<Window> window_of(const ReportOptions& options) {
  if (options.from.empty() && options.to.empty()) return std::nullopt;
  Window window;
  read_edge(options.from, window.from);
  read_edge(options.to, window.to);
  if (window.from.nanoseconds >= window.to.nanoseconds)
    throw Failure("--from must come before --to", kUsageStatus);
  return window;
}

// Each of these returns whether an input was damaged.
bool write_summary(const ReportOptions& options, const std::string& format, std::FILE* out) {
  auto [reports, damaged] = read_processes(options.files, window_of(options));
  Report report = merge_reports(std::move(reports));
  report.resolve_sites();
  const std::string text = format == "json" ? to_json_text(report) : to_text(report);
  std::fwrite(text.data(), 1, text.size(), out);
  return damaged;
}

bool write_page(const ReportOptions& options, std::FILE* out) {
  PageWriter page(options.files.size() + options.baseline.size());
  bool damaged = false;
  const auto add_run = [&](const std::vector<std::string>& paths,
                           const std::optional<Window>& window) {
    std::vector<Report> reports;
    for (const std::string& path : paths) {
      Input input(path);
      if (input.is_report() && !window) {
        reports.push_back(input.report());
      } else {
        damaged |= !input.read([&](Source& source) { page.add_recording(source, window); });
      }
    }
    for (Report& report : reports) page.add_report(std::move(report));
    page.end_run(paths[0] +
                 (paths.size() > 1 ? " and " + std::to_string(paths.size() - 1) + " more" : ""));
  };
  add_run(options.files, window_of(options));
  if (!options.baseline.empty()) add_run(options.baseline, std::nullopt);
  page.write(out);
  return damaged;
}

bool write_events(const ReportOptions& options, const std::string& format, std::FILE* out) {
  if (window_of(options))
    throw Failure("--from and --to rank call sites, which --format " + format + " does not",
                  kUsageStatus);
  if (format == "rmm") {
    if (options.files.size() > 1)
      throw Failure("an RMM log holds one process: give one file", kUsageStatus);
    return !Input(options.files[0]).read([&](Source& source) { write_rmm_log(source, out); });
  }
  PerfettoWriter writer(out);
  bool damaged = false;
  for (const std::string& path : options.files)
    damaged |= !Input(path).read([&](Source& source) { writer.add(source); });
  writer.finish();
  return damaged;
}

int report(const ReportOptions& options) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const auto* paths : {&options.files, &options.baseline}) {
    for (const std::string& path : *paths) {
      if (fs::equivalent(path, options.output, ignored))
        throw Failure(path + " is both an input and the output", kUsageStatus);
    }
  }
  const std::string format =
      options.format.empty() ? format_implied_by(options.output) : options.format;
  if (!options.baseline.empty() && format != "html")
    throw Failure("only the page compares two runs: add -o FILE.html to --baseline", kUsageStatus);
  bool damaged = false;
  const auto write = [&](std::FILE* out) {
    damaged = format == "html"                          ? write_page(options, out)
              : format == "rmm" || format == "perfetto" ? write_events(options, format, out)
                                                        : write_summary(options, format, out);
  };
  const fs::path ending = fs::path(options.output).extension();
  const bool ends_as_input = !ending.empty() && ending == fs::path(options.files[0]).extension();
  write_output(options.output, write, ends_as_input ? Keep::kAnyFile : Keep::kReportsToo);
  return damaged ? 1 : 0;
}

}  // namespace

Command report_command() {
  Command command{
      "report", "FILE...",
      "Summarise, merge or convert traces, JSON reports, RMM logs and PyTorch's snapshots",
      "run.trace -o run.html"};
  auto options = std::make_shared<ReportOptions>();
  const Words formats{"text", "json", "html", "perfetto", "rmm"};
  command.flags.push_back({"format", "By default text, or what the output's name implies",
                           [=](auto& text) { options->format = one_of(formats, text, "--format"); },
                           Flag::Takes::kValue, 'f', formats});
  command.add("output", "A file in place of stdout", options->output).letter = 'o';
  command.add("from", "Rank call sites by their growth from this time, such as 10min, or mark",
              options->from);
  command.add("to", "End that stretch at this time or mark", options->to);
  command
      .add("baseline", "The files of another run, which the page compares this one with",
           options->baseline)
      .takes = Flag::Takes::kValues;
  command.run = [options](const Words& files) {
    options->files = without_repeats(files);
    options->baseline = without_repeats(options->baseline);
    return report(*options);
  };
  return command;
}

}  // namespace gpumem
