// Where reports and traces go, such that no process overwrites another's.
#pragma once

#include <sys/stat.h>

#include <string>

#include "core/base/time.h"
#include "core/os/descriptor.h"
#include "core/report/report.h"
#include "core/settings/settings.h"

namespace gpumem {

// Among the settings in a saved state, if the process has written its report's file before.
inline constexpr const char* kOwnsFile = "owns_file";

inline constexpr std::string_view kStdoutPath = "/dev/stdout";

inline bool goes_to_stdout(const ReportTarget& report) {
  return report.kind == ReportTarget::Kind::kStdout || report.path == kStdoutPath;
}

// Fills in %p, %h, %r and %%, and anchors a relative path to the current folder. With neither %p
// nor %r, a rank above 0 gets "name.rankN.ext".
std::string expand_path(const std::string& pattern);

// Files are an earlier run's, and are kept as NAME.prev, if they are from before `gpumem run`
// began; or else from before the oldest preloaded ancestor, or this process, did.
void note_start_of_run();

// Opens `path` empty, or if another process of this run has it, "name.PID.ext". -1 on failure.
int open_unshared(std::string& path);

// The path, or if that is taken, the path with 2, 3 and so on after it.
std::string first_free_name(const std::string& path);

// For a file that an output is to replace: NAME.prev if it is an earlier run's. Any other gets a
// name that is free, and a message. Empty if there is nothing to keep.
std::optional<std::string> name_to_keep_as(const std::string& path);

// Keeps an earlier run's file as NAME.prev, so that it is not taken for that of a run that wrote
// none.
void retire_if_older(const std::string& path, Duration start);

// Why no output may go to this path, which is that it has a program or a script.
std::optional<std::string> danger_in_writing(const std::string& path);
std::optional<std::string> danger_in_writing(const Settings& settings);

class Destination {
 public:
  // `path` is the expanded one, for a file.
  Destination(const Settings& settings, std::string path);

  // If the file cannot be written, the report goes to stderr: the first time, and the last.
  void deliver(const Report& report, bool is_last = true);

  // For a state that is not worth a message. It goes only to a plain file.
  bool takes_states() const { return takes_states_; }  // Any thread may ask.
  void save(const Report& report) { write(text_of(report), report.pid); }

  // Takes the file at the path for this process's own.
  void adopt_file() { stat(path_.c_str(), &written_); }
  bool has_file() const { return written_.st_ino != 0; }
  const std::string& path() const { return path_; }

 private:
  std::string text_of(const Report& report) const;
  int write(std::string_view text, int pid);
  bool is_own_file() const;

  const Settings& settings_;
  std::string path_;
  const bool takes_states_;
  struct stat written_ {};
  std::optional<Descriptor> file_;  // For when the process may no longer replace it.
  bool has_failed_ = false;
};

}  // namespace gpumem
