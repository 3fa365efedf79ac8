// gpumem top
#include <sys/ioctl.h>
#include <unistd.h>

#include <climits>
#include <thread>

#include "core/base/text.h"
#include "core/os/neighbours.h"
#include "core/os/output.h"
#include "core/settings/values.h"
#include "tools/analysis/page.h"
#include "tools/cli/commands.h"
#include "tools/cli/failure.h"
#include "tools/cli/output_file.h"
#include "tools/cli/top_view.h"

namespace gpumem {
namespace {

constexpr Duration kPatienceForReports = std::chrono::seconds(2);

struct TopOptions {
  std::vector<int> pids;
  std::string interval = "1s";
  bool once = false;
  std::string save;
};

std::vector<Report> running_reports(const std::vector<int>& pids) {
  std::vector<Report> reports;
  for (const std::string& text : ask_for_reports(pids, kPatienceForReports))
    reports.push_back(from_json_text(text));
  return reports;
}

void save_report(const TopOptions& options) {
  if (options.pids.size() != 1)
    throw Failure("--save needs one process: gpumem top PID --save FILE", kUsageStatus);
  const std::string format = format_implied_by(options.save);
  if (format == "perfetto" || format == "rmm")
    throw Failure("--save writes a report, which has no events: name a .txt, .json or .html file",
                  kUsageStatus);
  std::vector<Report> reports = running_reports(options.pids);
  if (reports.empty()) {
    throw Failure("process " + std::to_string(options.pids[0]) +
                  " does not answer. It must be yours, not stopped, and using CUDA under gpumem.");
  }
  const auto is_named = [&](const Report& each) { return each.pid == options.pids[0]; };
  if (std::any_of(reports.begin(), reports.end(), is_named))
    std::erase_if(reports, std::not_fn(is_named));
  Report report = merge_reports(std::move(reports));
  report.resolve_sites();
  if (format != "html")
    return write_output(options.save, format == "json" ? to_json_text(report) : to_text(report));
  PageWriter page(1);
  page.add_report(std::move(report));
  page.end_run(options.save);
  write_output(options.save, [&](std::FILE* out) { page.write(out); });
}

// Over the last picture, and cut to the terminal, whose wrapping is off meanwhile.
void draw(std::vector<std::string> lines) {
  winsize window{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  if (window.ws_row > 1 && lines.size() >= window.ws_row) {
    const size_t hidden = lines.size() - (window.ws_row - 2);
    lines.resize(window.ws_row - 2);
    lines.push_back("and " + std::to_string(hidden) + " more lines; --once prints all");
  }
  std::printf("\033[?7l\033[H\033[J%s\n\033[?7h", join(lines, "\n").c_str());
  std::fflush(stdout);
}

void top(const TopOptions& options) {
  if (!options.save.empty()) return save_report(options);
  const std::optional<Duration> interval = parse_duration(unwrap(options.interval));
  if (!interval || interval->count() <= 0)
    throw Failure("--interval is " + options.interval + ", not a time such as 500ms", kUsageStatus);
  TopView view;
  const auto look = [&] { return view.update(running_reports(options.pids)); };
  if (options.once || isatty(STDOUT_FILENO) == 0) {
    look();
    std::this_thread::sleep_for(*interval);
    return static_cast<void>(std::puts(join(look(), "\n").c_str()));
  }
  for (;; std::this_thread::sleep_for(*interval)) draw(look());
}

}  // namespace

Command top_command() {
  Command command{"top", "[PID...]", "Show the GPU memory of your running gpumem processes",
                  "4711 --save now.json"};
  auto options = std::make_shared<TopOptions>();
  command.add("interval", "The time between two looks [1s]", options->interval);
  command.add("once", "Print one table and end", options->once);
  command.add("save", "Write the one process's report to this file: text, .json or .html",
              options->save);
  command.run = [options](const Words& pids) {
    for (const std::string& pid : pids)
      options->pids.push_back(number_in(1, INT_MAX, pid, "the pid"));
    top(*options);
    return 0;
  };
  return command;
}

}  // namespace gpumem
