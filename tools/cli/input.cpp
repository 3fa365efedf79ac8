#include "tools/cli/input.h"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "core/base/text.h"
#include "core/base/time.h"
#include "core/os/output.h"
#include "core/settings/values.h"
#include "tools/cli/failure.h"

namespace gpumem {

Input::Input(std::string path)
    : path_(path == "-" ? "/dev/stdin" : std::move(path)), file_(path_, std::ios::binary) {
  if (!file_) throw Failure(fmt::format("cannot read {}: {}", path_, std::strerror(errno)));
  if (std::filesystem::is_directory(path_))
    throw Failure(path_ + " is a folder: name the files in it");
  if (file_.peek() == EOF) throw Failure(path_ + " is empty");
  // What the first read brought can be looked at and put back, even from a pipe.
  std::string start(std::min<std::streamsize>(file_.rdbuf()->in_avail(), 256), '\0');
  file_.read(start.data(), std::ssize(start));
  for (size_t i = 0; i < start.size(); ++i) file_.unget();
  const size_t first =
      start.find_first_not_of(std::string_view(" \t\r\n\xEF\xBB\xBF\xFF\xFE\0", 10));
  // A job's log may begin with a line of JSON or a dict, and have RMM's rows after that.
  const size_t line_end = start.find('\n', first);
  const bool has_more_lines = line_end < start.size() - 1 &&
                              start[start.find_last_not_of("\r\n", line_end)] == '}' &&
                              start.find_first_not_of(" \t\r\n", line_end) != std::string::npos;
  is_report_ = first != std::string::npos && start[first] == '{' && !has_more_lines;
  if (start.starts_with("\x1F\x8B") || start.starts_with("PK\3\4")) {
    throw Failure(path_ + " is compressed, or a workbook: unpack it, or save it as CSV");
  }
  try {
    if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF"))
      contents_.rdbuf(&decoder_.emplace(*file_.rdbuf()));
    if (!is_report_)
      source_ = start.starts_with(kTraceMagic.substr(0, start.size())) ? read_trace(contents_)
                : start.starts_with('\x80') ? read_torch_snapshot(contents_)
                                            : read_rmm_log(contents_);
    if (source_)
      source_->process.program = std::filesystem::path(path_).filename();  // Until it names one.
  } catch (const ReadError& error) {
    throw Failure(path_ + ": " + error.what());
  }
}

Report Input::report() {
  try {
    Report report = from_json_text(std::string(std::istreambuf_iterator<char>(contents_), {}));
    report.notice_death();
    return report;
  } catch (const std::runtime_error& error) {
    throw Failure(path_ + ": " + error.what());
  }
}

bool Input::read(FunctionRef<void(Source&)> consume) {
  if (is_report_)
    throw Failure(path_ + " is a report, which has no events. This needs a trace or an RMM log");
  std::error_code unknown;
  const auto size = static_cast<double>(std::filesystem::file_size(path_, unknown));
  const bool terminal = isatty(STDERR_FILENO) != 0;
  Time next_update = now() + std::chrono::milliseconds(500);
  source_->on_progress = [&](uint64_t events) {
    if (now() < next_update) return;
    next_update = now() + std::chrono::milliseconds(terminal ? 200 : 2000);
    const std::string share =
        unknown ? "" : fmt::format("{:.0f}%, ", static_cast<double>(file_.tellg()) / size * 100);
    fmt::print(stderr, "reading {}: {}{:.1f} million events{}", path_, share,
               static_cast<double>(events) / 1e6, terminal ? "\r" : "\n");
  };
  try {
    consume(*source_);
  } catch (const ReadError& error) {
    throw Failure(path_ + ": " + error.what());
  }
  if (terminal) std::fputs("\x1b[K", stderr);
  source_->on_progress = nullptr;
  for (const std::string& note : source_->notes) warn(path_ + ": " + printable(note));
  return !source_->damaged;
}

std::vector<std::string> without_repeats(std::vector<std::string> paths) {
  std::set<std::filesystem::path> seen;
  std::erase_if(paths, [&](const std::string& path) {
    std::error_code missing;
    const std::filesystem::path file = std::filesystem::canonical(path, missing);
    return !missing && !seen.insert(file).second;
  });
  return paths;
}

Processes read_processes(const std::vector<std::string>& paths,
                         const std::optional<Window>& window) {
  Processes found;
  for (const std::string& path : paths) {
    Input input(path);
    if (input.is_report() && !window) {
      found.reports.push_back(input.report());
    } else {
      found.damaged |=
          !input.read([&](Source& source) { found.reports.push_back(analyse(source, window)); });
    }
  }
  join_files_of_one_process(found.reports);
  for (const std::string& doubt : doubts_about(found.reports)) warn(printable(doubt));
  return found;
}

void read_edge(const std::string& text, Window::Edge& edge) {
  if (const std::optional<Duration> time = parse_duration(unwrap(text))) {
    edge.nanoseconds = time->count();
  } else {
    edge.mark = text;
  }
}

}  // namespace gpumem
