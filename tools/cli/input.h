// A file that `gpumem report`, `replay` or `check` is given, whatever its format.
#pragma once

#include <fstream>
#include <optional>

#include "core/base/function_ref.h"
#include "tools/analysis/analysis.h"
#include "tools/cli/utf16.h"

namespace gpumem {

// All errors are Failures that name the file.
class Input {
 public:
  explicit Input(std::string path);

  bool is_report() const { return is_report_; }
  Report report();

  // For a recording. Shows progress and notes on stderr. False if it was damaged part of the way.
  bool read(FunctionRef<void(Source&)> consume);

 private:
  std::string path_;
  std::ifstream file_;
  std::optional<Utf16Decoder> decoder_;
  std::istream contents_{file_.rdbuf()};
  bool is_report_ = false;
  std::unique_ptr<Source> source_;
};

// Each file once, since shell patterns that overlap name some twice.
std::vector<std::string> without_repeats(std::vector<std::string> paths);

// A report for each process that the files are of. Its call sites are not yet resolved.
struct Processes {
  std::vector<Report> reports;
  bool damaged = false;
};
Processes read_processes(const std::vector<std::string>& paths,
                         const std::optional<Window>& window);

// A time such as 90s, or else the name of a mark. Empty text leaves the edge as it is.
void read_edge(const std::string& text, Window::Edge& edge);

}  // namespace gpumem
