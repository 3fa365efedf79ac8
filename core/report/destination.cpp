#include "core/report/destination.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <memory>

#include "core/base/system_calls.h"
#include "core/os/descriptor.h"
#include "core/os/identity.h"
#include "core/os/output.h"

namespace gpumem {
namespace {

constinit Duration loaded_at{};

// "a/name.ext" becomes "a/name.TAG.ext".
std::string tagged(std::string path, const std::string& tag) {
  const size_t dot = path.rfind('.');
  const bool has_extension = dot != std::string::npos && dot > path.rfind('/') + 1;
  return path.insert(has_extension ? dot : path.size(), "." + tag);
}

// Read once, on a thread of the program's.
const char* run_folder() {
  static const char* const folder = std::getenv(kRunFolderVariable);
  return folder;
}

Duration start_of_run() {
  struct stat status {};
  const char* folder = run_folder();
  if (folder != nullptr && stat((std::string(folder) + "/" + kRunMarker).c_str(), &status) == 0)
    return duration_of(status.st_mtim);
  const std::optional<Duration> age = age_of_preloaded_ancestors();
  return age ? time_of_day() - *age : loaded_at;
}

bool is_from_this_run(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && duration_of(status.st_mtim) > start_of_run();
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
  run_folder();
}

int open_unshared(std::string& path) {
  if (is_stream_path(path)) return open_for_writing(path, O_APPEND);
  const FolderLock lock(path);
  const auto take = [&] {
    const int descriptor = open_for_writing(path, O_CREAT);
    const bool in_use =
        descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (descriptor < 0 || (!in_use && ftruncate(descriptor, 0) == 0)) return descriptor;
    close(descriptor);
    errno = EBUSY;
    return -1;
  };
  if (!is_from_this_run(path)) {
    const int descriptor = take();
    if (descriptor >= 0 || errno != EBUSY) return descriptor;
  }
  path = tagged(path, std::to_string(getpid()));
  return take();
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

void Destination::deliver(const Report& report, bool is_last) {
  if (settings_.report.kind == ReportTarget::Kind::kOff) return;
  const bool json = settings_.report_format == ReportFormat::kJson;
  const std::string text = json ? to_json_text(report) : to_text(report);
  if (settings_.report.kind == ReportTarget::Kind::kFile) {
    const int error = write(text, report.pid);
    if (error == 0) return;
    if (!is_last && std::exchange(has_failed_, true)) return;
    warn(fmt::format("cannot write the report to {}: {}. Here it is instead.", path_,
                     error_text(error)));
    return write_to_stderr(text);
  }
  write_to_stderr(!json && report.rank.value_or(0) > 0 ? to_one_line(report) : text);
}

int Destination::write(std::string_view text, int pid) {
  if (is_stream_path(path_)) return write_file(path_, text);
  const FolderLock lock(path_);
  if (!is_own_file() && is_from_this_run(path_)) path_ = tagged(path_, std::to_string(pid));
  const int error = write_file(path_, text);
  if (error == 0) adopt_file();
  return error;
}

bool Destination::is_own_file() const {
  struct stat status {};
  return stat(path_.c_str(), &status) == 0 && status.st_ino == written_.st_ino &&
         status.st_mtim.tv_nsec == written_.st_mtim.tv_nsec;
}

}  // namespace gpumem
