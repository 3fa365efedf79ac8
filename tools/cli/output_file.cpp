#include "tools/cli/output_file.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "core/base/text.h"
#include "core/os/output.h"
#include "core/report/destination.h"
#include "core/settings/values.h"
#include "tools/cli/failure.h"
#include "tools/cli/input.h"

namespace gpumem {
namespace {

namespace fs = std::filesystem;

// A file that this command could have written is backed up only once, so that a script's reruns do
// not pile up copies. A summary of recordings or of several processes can be made again.
std::optional<std::string> backup_name(const std::string& path, Keep keep) {
  bool is_original = false;
  try {
    Input input(path);
    const std::string format = format_implied_by(path);
    if (input.is_report()) {
      if (keep == Keep::kRecordings || format == "perfetto") return {};
      const Report report = input.report();
      if (report.backend == kRecording || report.processes > 1) return {};
    }
    is_original = format != "rmm";
  } catch (const Failure&) {
    if (keep != Keep::kAnyFile) return {};
  }
  const std::string name = first_free_name(path + ".prev");
  return is_original || name == path + ".prev" ? std::optional(name) : std::nullopt;
}

}  // namespace

void write_output(const std::string& path, FunctionRef<void(std::FILE*)> write, Keep keep) {
  const bool to_stdout = path.empty() || path == "-" || path == "stdout";
  if (const auto danger = to_stdout ? std::nullopt : danger_in_writing(path))
    throw Failure(*danger, kUsageStatus);
  const std::optional<mode_t> mode = mode_of(path);
  const bool replaces = !to_stdout && (mode || !fs::exists(path));
  const std::string draft = path + (replaces ? "." + std::to_string(getpid()) + ".part" : "");
  const auto failure = [&] {
    return Failure("cannot write " + (to_stdout ? "the output" : path) + ": " +
                   std::strerror(errno));
  };
  std::FILE* out = to_stdout ? stdout : std::fopen(draft.c_str(), "w");
  if (out == nullptr) throw failure();
  try {
    if (replaces && mode) fchmod(fileno(out), *mode);
    write(out);
    if (std::ferror(out) != 0 || (to_stdout ? std::fflush(out) : std::fclose(out)) != 0)
      throw failure();
    if (const auto backup = replaces && mode ? backup_name(path, keep) : std::nullopt) {
      fs::rename(path, *backup);
      warn(printable(path) + " looks like an input, so it is kept as " + printable(*backup));
    }
    if (replaces) fs::rename(draft, path);
  } catch (...) {
    if (replaces) unlink(draft.c_str());
    throw;
  }
}

void write_output(const std::string& path, const std::string& text) {
  write_output(path, [&](std::FILE* out) { std::fwrite(text.data(), 1, text.size(), out); });
}

}  // namespace gpumem
