#include "tools/cli/output_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "core/base/text.h"
#include "core/os/output.h"
#include "core/report/destination.h"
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
    if (input.is_report() && (keep == Keep::kRecordings || format == "perfetto")) return {};
    if (input.is_report()) {
      const Report report = input.report();
      if (report.backend == kRecording || report.processes > 1) return {};
    }
    is_original = format != "rmm";
  } catch (const Failure&) {
    if (keep != Keep::kAnyFile) return {};
  }
  std::string name = path + ".prev";
  for (int number = 2; fs::exists(fs::symlink_status(name)); ++number) {
    if (!is_original) return {};
    name = fmt::format("{}.prev{}", path, number);
  }
  return name;
}

}  // namespace

std::string format_implied_by(const std::string& path) {
  const std::string name = lower_case(path);
  for (const auto& [ending, format] : {std::pair(".html", "html"),
                                       {".htm", "html"},
                                       {".perfetto.json", "perfetto"},
                                       {".perfetto", "perfetto"},
                                       {".json", "json"},
                                       {".csv", "rmm"}}) {
    if (name.ends_with(ending)) return format;
  }
  return "text";
}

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
