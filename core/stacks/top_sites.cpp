#include "core/stacks/top_sites.h"

#include <map>
#include <set>

namespace gpumem {
namespace {

constexpr size_t kTopUnjoined = 20;
constexpr size_t kTopJoined = 5;

struct FrameOrder {
  bool operator()(std::span<const Frame> a, std::span<const Frame> b) const {
    return std::lexicographical_compare(
        a.begin(), a.end(), b.begin(), b.end(), [](const Frame& x, const Frame& y) {
          return std::tie(x.offset, x.module) < std::tie(y.offset, y.module);
        });
  }
};

}  // namespace

std::vector<CallSite> top_sites(std::vector<SiteView> sites) {
  std::vector<CallSite> top;
  size_t count = kTopUnjoined;
  for (const size_t depth : {12, 8, 6, 4, 2, 1, 0, 0}) {
    std::set<const SiteView*> chosen;
    for (const auto measure :
         {&SiteUsage::bytes_at_peak, &SiteUsage::calls, &SiteUsage::live_bytes}) {
      for (const SiteView* site : ranked(sites, measure, count)) chosen.insert(site);
    }
    std::map<std::span<const Frame>, SiteUsage, FrameOrder> rest;
    for (const SiteView& site : sites) {
      if (chosen.contains(&site)) {
        top.push_back({site.usage, {site.stack.begin(), site.stack.end()}});
      } else {
        rest[site.stack.first(std::min(depth, site.stack.size()))].add(site.usage);
      }
    }
    sites.clear();
    for (const auto& [stack, usage] : rest) sites.push_back({usage, stack});
    count = kTopJoined;
  }
  return top;
}

}  // namespace gpumem
