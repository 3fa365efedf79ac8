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
  std::vector<std::string> baseline;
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
  std::vector<NamedLeak> leaks;
  bool damaged = false;
  for (const std::string& path : options.files) {
    Input input(path);
    if (input.is_report() && !window) {
      reports.push_back(input.report());
      continue;
    }
    damaged |= !input.read([&](Source& source) {
      Findings findings = examine(source, window, [](const Event&) {});
      for (const Leak& leak : findings.leaks) leaks.push_back({leak, source.sites[leak.site]});
      reports.push_back(report_with_sites(std::move(findings), source));
    });
  }
  Report report = merge_reports(std::move(reports));
  report.resolve_sites();
  const std::string text =
      format == "json" ? to_json_text(report) : to_text(report) + leaks_to_text(leaks);
  std::fwrite(text.data(), 1, text.size(), out);
  return damaged;
}

bool write_page(const ReportOptions& options, std::FILE* out) {
  PageWriter page(options.files.size() + options.baseline.size());
  bool damaged = false;
  const auto add_run = [&](const std::vector<std::string>& paths,
                           const std::optional<Window>& window) {
    for (const std::string& path : paths) {
      Input input(path);
      if (input.is_report() && !window) {
        page.add_report(input.report());
      } else {
        damaged |= !input.read([&](Source& source) { page.add_recording(source, window); });
      }
    }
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

// A file is replaced only once its new contents are complete.
int report(const ReportOptions& options) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const auto* paths : {&options.files, &options.baseline}) {
    for (const std::string& path : *paths) {
      if (fs::equivalent(path, options.output, ignored))
        throw Failure(path + " is both an input and the output", kUsageStatus);
    }
  }
  const std::string format = format_of(options);
  if (!options.baseline.empty() && format != "html")
    throw Failure("only the page compares two runs: add -o FILE.html to --baseline", kUsageStatus);
  const bool to_stdout = options.output.empty() || options.output == "-";
  const bool replaces = !to_stdout && (!fs::exists(options.output) ||
                                       fs::is_regular_file(fs::symlink_status(options.output)));
  const std::string draft =
      options.output + (replaces ? "." + std::to_string(getpid()) + ".part" : "");
  const std::string name = to_stdout ? "the output" : options.output;
  std::FILE* out = to_stdout ? stdout : std::fopen(draft.c_str(), "w");
  if (out == nullptr) throw Failure("cannot write " + name + ": " + std::strerror(errno));
  try {
    const bool damaged = format == "html" ? write_page(options, out)
                         : format == "rmm" || format == "perfetto"
                             ? write_events(options, format, out)
                             : write_summary(options, format, out);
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
  command->add_option("--baseline", options->baseline,
                      "The files of another run, which the page compares this one with");
  command->callback([options, &invocation] { invocation.status = report(*options); });
}

}  // namespace gpumem
