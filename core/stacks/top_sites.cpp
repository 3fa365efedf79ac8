#include "core/stacks/top_sites.h"

#include <optional>
#include <set>

namespace gpumem {
namespace {

constexpr size_t kTopUnjoined = 20;
constexpr size_t kTopJoined = 5;
constexpr size_t kEveryFrame = SIZE_MAX;

// Gives a site's frames, whole or cut down to the innermost of the program's own.
class FrameCutter {
 public:
  explicit FrameCutter(const StackTable& table) : table_(table) {}

  std::span<const uint32_t> cut(uint32_t site, size_t depth) {
    table_.frames_of(site, frames_);
    if (depth == kEveryFrame) return frames_;
    Standing least{};
    for (const uint32_t frame : frames_) raise_for(least, standing(frame));
    std::erase_if(frames_, [&](uint32_t frame) { return standing(frame) < least; });
    return std::span(frames_).first(std::min(depth, frames_.size()));
  }

 private:
  Standing standing(uint32_t frame) {
    if (frame >= standings_.size()) standings_.resize(frame + size_t{1});
    if (!standings_[frame]) standings_[frame] = standing_of(table_.frame(frame));
    // Native frames have no lines yet. One that will get none is left out later.
    const bool may_get_line = standings_[frame] == Standing::kNativeWithoutLine;
    return may_get_line ? Standing::kNativeWithLine : *standings_[frame];
  }

  const StackTable& table_;
  std::vector<uint32_t> frames_;
  std::vector<std::optional<Standing>> standings_;
};

// Adds each site to the first that has the same frames at this depth, and empties it.
void join_at(size_t depth, FrameCutter& cutter, std::vector<UsedSite>& sites) {
  std::vector<std::pair<size_t, size_t>> by_hash;  // The frames themselves would take much more.
  by_hash.reserve(sites.size());
  for (const UsedSite& each : sites) {
    const std::span<const uint32_t> frames = cutter.cut(each.site, depth);
    const std::string_view bytes(reinterpret_cast<const char*>(frames.data()), frames.size_bytes());
    by_hash.emplace_back(std::hash<std::string_view>()(bytes), by_hash.size());
  }
  std::sort(by_hash.begin(), by_hash.end());
  for (size_t i = by_hash.size(); i-- > 1;) {
    if (by_hash[i].first != by_hash[i - 1].first) continue;
    sites[by_hash[i - 1].second].usage.add(std::exchange(sites[by_hash[i].second].usage, {}));
  }
}

}  // namespace

std::vector<CallSite> top_sites(const StackTable& table, std::vector<UsedSite> sites) {
  std::vector<CallSite> top;
  FrameCutter cutter(table);
  for (const size_t depth :
       std::initializer_list<size_t>{kEveryFrame, kDeepestStack, 24, 12, 8, 6, 4, 2, 1, 0}) {
    std::erase_if(sites, [](const UsedSite& each) {
      return each.usage.calls == 0 && each.usage.live_bytes == 0;
    });
    if (depth != kEveryFrame) join_at(depth, cutter, sites);
    std::set<UsedSite*> chosen;
    const auto choose_by = [&](auto measure) {
      for (UsedSite* each :
           ranked(sites, measure, depth == kEveryFrame ? kTopUnjoined : kTopJoined))
        chosen.insert(each);
    };
    choose_by(&SiteUsage::bytes_at_peak), choose_by(&SiteUsage::calls);
    choose_by(&SiteUsage::live_bytes), choose_by(&SiteUsage::growth_bytes);
    for (UsedSite* each : chosen)
      top.push_back({std::exchange(each->usage, {}), table.stack(cutter.cut(each->site, depth))});
  }
  return top;
}

}  // namespace gpumem
