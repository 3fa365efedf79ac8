// A file that `gpumem report` or `gpumem replay` is given, whatever its format.
#pragma once

#include <fstream>
#include <optional>

#include "core/base/function_ref.h"
#include "core/report/report.h"
#include "tools/analysis/source.h"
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

}  // namespace gpumem
