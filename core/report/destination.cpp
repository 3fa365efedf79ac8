#include "core/report/destination.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "core/base/system_calls.h"
#include "core/base/text.h"
#include "core/os/identity.h"
#include "core/os/output.h"
#include "core/os/run_link.h"

namespace gpumem {
namespace {

constinit Duration loaded_at{};

// "a/name.ext" becomes "a/name.TAG.ext".
std::string tagged(std::string path, const std::string& tag) {
  const size_t dot = path.rfind('.');
  const bool has_extension = dot != std::string::npos && dot > path.rfind('/') + 1;
  return path.insert(has_extension ? dot : path.size(), "." + tag);
}

Duration start_of_run() {
  if (const std::optional<RunLink>& link = RunLink::inherited()) return link->start;
  return std::min(loaded_at, time_of_day() - age_of_preloaded_ancestors());
}

bool is_from_this_run(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && duration_of(status.st_mtim) > start_of_run();
}

// A process that has executed itself has had this pid before.
std::string tagged_with_pid(const std::string& path, int pid) {
  std::string own = tagged(path, std::to_string(pid));
  for (int generation = 2; is_from_this_run(own); ++generation)
    own = tagged(path, fmt::format("{}.{}", pid, generation));
  return own;
}

// A link stays, and its file is replaced.
std::string behind_links(const std::string& path) {
  std::error_code error;
  const std::string target = std::filesystem::canonical(path, error);
  return !error && std::filesystem::is_symlink(path, error) ? target : path;
}

std::string first_bytes(const std::string& path) {
  const OwnSystemCalls own;
  std::string start(512, '\0');
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  start.resize(std::max<ssize_t>(read(file.get(), start.data(), start.size()), 0));
  return start;
}

bool is_a_runs_output(std::string_view start) {
  return start.find("<title>gpumem report</title>") != std::string_view::npos ||
         std::ranges::any_of(
             std::array{"GPUMEMTR", "gpumem: ", "{\"format_version\"", "{\n  \"format_version\""},
             [&](const char* mark) { return start.starts_with(mark); });
}

// Moves the file aside, and returns its mode, which the next is to have too.
std::optional<mode_t> keep_previous(const std::string& path) {
  const std::optional<mode_t> mode = mode_of(path);
  if (const auto name = name_to_keep_as(path)) rename(path.c_str(), name->c_str());
  return mode;
}

bool is_locked(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const bool locked = flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  flock(file.get(), LOCK_UN);
  return locked;
}

// Changes `path` to the one that this process may write, and moves an earlier run's file out of the
// way. Returns that file's mode. The caller holds the folder's lock.
std::optional<mode_t> claim(std::string& path, int pid) {
  if (is_from_this_run(path) || is_locked(path)) path = tagged_with_pid(path, pid);
  path = behind_links(path);
  return keep_previous(path);
}

// Makes looking at a name and taking it one step. A holder that is stuck is not waited for.
//
// A forked child shares the lock for as long as it has the descriptor. So a child closes it, and
// the parent unlocks before closing, for a child that ran no fork handlers.
class FolderLock {
 public:
  explicit FolderLock(const std::string& path)
      : folder_(
            open(path.substr(0, path.rfind('/') + 1).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
      if (const Descriptor* inherited = in_use.exchange(nullptr)) inherited->close();
    });
    in_use = &folder_;
    for (int tries = 0;
         flock(folder_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && tries < 2000;
         ++tries) {
      usleep(1000);
    }
  }
  ~FolderLock() {
    const OwnSystemCalls own;
    flock(folder_.get(), LOCK_UN);
    in_use = nullptr;
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  // A process takes one at a time: for its trace at the start, and then for each report.
  static inline constinit std::atomic<const Descriptor*> in_use{nullptr};

  const NoCancellation no_cancellation_;
  Descriptor folder_;
};

}  // namespace

void note_start_of_run() {
  loaded_at = time_of_day();
  RunLink::inherited();
}

int open_unshared(std::string& path) {
  if (is_stream_path(path)) return open_for_writing(path, O_APPEND);
  const FolderLock lock(path);
  const std::optional<mode_t> mode = claim(path, getpid());
  const int descriptor = open_for_writing(path, O_CREAT | O_TRUNC);
  if (descriptor < 0) return descriptor;
  if (mode) fchmod(descriptor, *mode);
  flock(descriptor, LOCK_EX | LOCK_NB);
  return descriptor;
}

std::string first_free_name(const std::string& path) {
  std::string name = path;
  struct stat status {};
  for (int number = 2; lstat(name.c_str(), &status) == 0; ++number)
    name = path + std::to_string(number);
  return name;
}

std::optional<std::string> name_to_keep_as(const std::string& path) {
  struct stat status {};
  if (!mode_of(path) || stat(path.c_str(), &status) != 0 || status.st_size == 0)
    return std::nullopt;
  if (is_a_runs_output(first_bytes(path))) return path + ".prev";
  const std::string name = first_free_name(path + ".orig");
  warn(printable(path) + " was no report or trace, so it is kept as " + printable(name));
  return name;
}

void retire_if_older(const std::string& path, Duration start) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && duration_of(status.st_mtim) < start &&
      !is_stream_path(path) && !is_locked(path))
    keep_previous(behind_links(path));
}

// Some file systems mark every file as executable, gpumem's own among them.
std::optional<std::string> danger_in_writing(const std::string& path) {
  const OwnSystemCalls own;
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
    return std::nullopt;
  const std::string start = first_bytes(path);
  const bool is_script = path.ends_with(".py") || path.ends_with(".sh") || start.starts_with("#!");
  const bool is_converted = start.starts_with("{\"traceEvents\"") || start.starts_with("Thread,");
  if (((status.st_mode & 0111) == 0 && !is_script) || is_a_runs_output(start) || is_converted)
    return std::nullopt;
  return path +
         " is an executable file or a script, and no output may replace one. Name another file.";
}

std::optional<std::string> danger_in_writing(const Settings& settings) {
  for (const std::string& pattern : {settings.trace, settings.report.path}) {
    if (auto danger = pattern.empty() ? std::nullopt : danger_in_writing(expand_path(pattern)))
      return danger;
  }
  return std::nullopt;
}

std::string expand_path(const std::string& pattern) {
  const OwnSystemCalls own;
  std::string path;
  if (!pattern.starts_with('/')) {
    const std::unique_ptr<char, void (*)(void*)> folder(getcwd(nullptr, 0), std::free);
    if (folder) path = std::string(folder.get()) + "/";
  }
  for (size_t i = 0; i < pattern.size(); ++i) {
    switch (pattern[i] == '%' ? pattern[i + 1] : '\0') {
      case 'p': path += std::to_string(getpid()); break;
      case 'h': path += host_name(); break;
      case 'r': path += std::to_string(process_rank().value_or(0)); break;
      case '%': path += '%'; break;
      default: path += pattern[i]; continue;
    }
    ++i;
  }
  const bool is_own =
      pattern.find("%p") != std::string::npos || pattern.find("%r") != std::string::npos;
  const int rank = process_rank().value_or(0);
  return is_own || rank == 0 || is_stream_path(path) ? path
                                                     : tagged(path, fmt::format("rank{}", rank));
}

Destination::Destination(const Settings& settings, std::string path)
    : settings_(settings),
      path_(std::move(path)),
      takes_states_(settings.report.kind == ReportTarget::Kind::kFile && !is_stream_path(path_)) {}

void Destination::deliver(const Report& report, bool is_last) {
  if (settings_.report.kind == ReportTarget::Kind::kOff) return;
  const bool json = settings_.report_format == ReportFormat::kJson;
  const std::string text = text_of(report);
  if (settings_.report.kind == ReportTarget::Kind::kFile) {
    const int error = write(text, report.pid);
    if (error == 0) return;
    if (!is_last && std::exchange(has_failed_, true)) return;
    warn(fmt::format("cannot write the report to {}: {}. Here it is instead.", path_,
                     error_text(error)));
    return write_to_stderr(text);
  }
  const std::string shown = !json && report.rank.value_or(0) > 0 ? to_one_line(report) : text;
  if (settings_.report.kind == ReportTarget::Kind::kStderr) return write_to_stderr(shown);
  write_without_signals(STDOUT_FILENO, shown);
}

std::string Destination::text_of(const Report& report) const {
  return settings_.report_format == ReportFormat::kJson ? to_json_text(report) : to_text(report);
}

int Destination::write(std::string_view text, int pid) {
  // Opened anew, a file would have an offset of its own, and the program would write over the text.
  if (path_ == kStdoutPath) return write_without_signals(STDOUT_FILENO, text);
  if (path_ == "/dev/stderr") return write_without_signals(STDERR_FILENO, text);
  if (is_stream_path(path_)) return write_file(path_, text);
  std::optional<FolderLock> lock;
  std::optional<mode_t> mode;
  if (!is_own_file()) {
    lock.emplace(path_);
    mode = claim(path_, pid);
  }
  int error = write_file(path_, text, mode);
  if (error == 0) {
    file_.emplace(open_for_writing(path_, O_APPEND));
    flock(file_->get(), LOCK_EX | LOCK_NB);  // So that a later run leaves it where it is.
  } else if ((error == EACCES || error == EPERM) && file_ && ftruncate(file_->get(), 0) == 0) {
    error = write_without_signals(file_->get(), text);
  }
  if (error == 0) adopt_file();
  return error;
}

bool Destination::is_own_file() const {
  struct stat status {};
  return stat(path_.c_str(), &status) == 0 && status.st_ino == written_.st_ino &&
         status.st_mtim.tv_nsec == written_.st_mtim.tv_nsec;
}

}  // namespace gpumem
