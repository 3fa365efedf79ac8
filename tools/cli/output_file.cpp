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

// A summary that this command has made of a recording can be made again.
bool is_worth_keeping(const std::string& path) {
  try {
    Input input(path);
    return !input.is_report() ||
           (format_implied_by(path) != "perfetto" && input.report().backend != kRecording);
  } catch (const Failure&) {
    return false;
  }
}

}  // namespace

void keep_as_previous(const std::string& path) {
  fs::rename(path, path + ".prev");
  warn(fmt::format("{0} looks like an input, so it is kept as {0}.prev", printable(path)));
}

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

void write_output(const std::string& path, FunctionRef<void(std::FILE*)> write) {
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
    if (replaces && mode && is_worth_keeping(path)) keep_as_previous(path);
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
