// Where in the program memory was allocated.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace gpumem {

struct Frame {
  std::string module;
  uint64_t module_bytes = 0;  // The file's size, to notice that it has been rebuilt since.
  uint64_t offset = 0;        // Of the return address, as the file's own symbols count.
  std::string function;       // These three are empty until resolved, and for stripped code.
  std::string file;
  int line = 0;

  // "main (a.cu:12)", "main (a.out+0x1f2e)" or "a.out+0x1f2e".
  std::string text() const;
};

using Stack = std::vector<Frame>;  // Innermost first.

struct SiteUsage {
  uint64_t calls = 0;
  uint64_t allocated_bytes = 0;
  uint64_t bytes_at_peak = 0;
  uint64_t live_bytes = 0;
  uint64_t live_blocks = 0;
  int64_t growth_bytes = 0;  // Only for `gpumem report --from --to`.

  void add(const SiteUsage& other);
};

struct CallSite {
  SiteUsage usage;
  Stack stack;
};

// Up to `count` of the sites for which the measure is above 0, highest first.
template <typename Sites, typename Number>
auto ranked(Sites& sites, Number SiteUsage::*measure, size_t count) {
  std::vector<decltype(sites.data())> best;
  for (auto& site : sites) {
    if (site.usage.*measure > 0) best.push_back(&site);
  }
  std::stable_sort(best.begin(), best.end(),
                   [&](auto a, auto b) { return a->usage.*measure > b->usage.*measure; });
  best.resize(std::min(count, best.size()));
  return best;
}

// The innermost frames on one line.
std::string summary_of(const Stack& stack, size_t frames = 2);

// Joins the sites whose innermost two frames read the same, as a line of text shows no more.
std::vector<CallSite> joined_by_summary(const std::vector<CallSite>& sites);

}  // namespace gpumem
