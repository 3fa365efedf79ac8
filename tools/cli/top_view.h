// What `gpumem top` shows, from one look at the processes to the next.
#pragma once

#include <map>

#include "core/report/report.h"
#include "core/stacks/symbolizer.h"

namespace gpumem {

// It remembers each process's last report, for the rates.
class TopView {
 public:
  // A line for each process and memory, and under them the process's largest call sites.
  std::vector<std::string> update(std::vector<Report> reports);

 private:
  std::map<std::pair<std::string, int>, Report> last_;  // By host and pid.
  Symbolizer symbolizer_;
};

}  // namespace gpumem
