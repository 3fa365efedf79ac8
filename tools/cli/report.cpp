// gpumem report
#include <unistd.h>

#include "core/base/text.h"
#include "core/os/output.h"
#include "core/settings/values.h"
#include "tools/analysis/analysis.h"
#include "tools/analysis/exports.h"
#include "tools/analysis/page.h"
#include "tools/cli/commands.h"
#include "tools/cli/failure.h"
#include "tools/cli/input.h"

namespace gpumem {
namespace {

struct ReportOptions {
  std::vector<std::string> files;
  std::string format;
  std::string output;
  std::string from;
  std::string to;
};

std::optional<Window> window_of(const ReportOptions& options) {
  if (options.from.empty() && options.to.empty()) return std::nullopt;
  const auto read_edge = [](const std::string& text, Window::Edge& edge) {
    if (const std::optional<Duration> time = parse_duration(unwrap(text))) {
      edge.nanoseconds = time->count();
    } else {
      edge.mark = text;
    }
  };
  Window window;
  read_edge(options.from, window.from);
  read_edge(options.to, window.to);
  if (window.from.nanoseconds >= window.to.nanoseconds)
    throw Failure("--from must come before --to", kUsageStatus);
  return window;
}

std::string format_of(const ReportOptions& options) {
  if (!options.format.empty()) return options.format;
  const std::string extension =
      lower_case(std::filesystem::path(options.output).extension().string());
  return extension == ".html"   ? "html"
         : extension == ".json" ? "json"
         : extension == ".csv"  ? "rmm"
                                : "text";
}

// Each of these returns whether an input was damaged.
bool write_summary(const ReportOptions& options, const std::string& format, std::FILE* out) {
  const std::optional<Window> window = window_of(options);
  std::vector<Report> reports;
  bool damaged = false;
  for (const std::string& path : options.files) {
    Input input(path);
    if (input.is_report() && !window) {
      reports.push_back(input.report());
      continue;
    }
    damaged |= !input.read([&](Source& source) { reports.push_back(analyse(source, window)); });
  }
  Report report = merge_reports(std::move(reports));
  report.resolve_sites();
  const std::string text = format == "html"   ? to_html(report)
                           : format == "json" ? to_json_text(report)
                                              : to_text(report);
  std::fwrite(text.data(), 1, text.size(), out);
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

// A file is replaced only once its new contents are complete.
int report(const ReportOptions& options) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const std::string& path : options.files) {
    if (fs::equivalent(path, options.output, ignored))
      throw Failure(path + " is both an input and the output", kUsageStatus);
  }
  const bool to_stdout = options.output.empty() || options.output == "-";
  const bool replaces = !to_stdout && (!fs::exists(options.output) ||
                                       fs::is_regular_file(fs::symlink_status(options.output)));
  const std::string draft =
      options.output + (replaces ? "." + std::to_string(getpid()) + ".part" : "");
  const std::string name = to_stdout ? "the output" : options.output;
  std::FILE* out = to_stdout ? stdout : std::fopen(draft.c_str(), "w");
  if (out == nullptr) throw Failure("cannot write " + name + ": " + std::strerror(errno));
  try {
    const std::string format = format_of(options);
    const bool damaged = (format == "rmm" || format == "perfetto" ? write_events : write_summary)(
        options, format, out);
    if (std::ferror(out) != 0 || std::fclose(out) != 0)
      throw Failure("cannot write " + name + ": " + std::strerror(errno));
    if (replaces) fs::rename(draft, options.output);
    return damaged ? 1 : 0;
  } catch (...) {
    if (replaces) fs::remove(draft, ignored);
    throw;
  }
}

}  // namespace

void add_report_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command =
      app.add_subcommand("report", "Summarise, merge or convert traces, JSON reports and RMM logs");
  auto options = std::make_shared<ReportOptions>();
  command->add_option("files", options->files, "One for each process")->required();
  command
      ->add_option("-f,--format", options->format,
                   "By default text, or what the output's name implies")
      ->transform(CLI::IsMember({"text", "json", "html", "perfetto", "rmm"}, CLI::ignore_case));
  command->add_option("-o,--output", options->output, "A file in place of stdout");
  command->add_option("--from", options->from,
                      "Rank call sites by their growth from this time, such as 10min, or mark");
  command->add_option("--to", options->to, "End that stretch at this time or mark");
  command->callback([options, &invocation] { invocation.status = report(*options); });
}

}  // namespace gpumem
