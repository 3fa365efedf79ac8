#include "core/stacks/culprits.h"

#include <fmt/format.h>

#include <functional>
#include <set>
#include <span>
#include <unordered_map>

#include "core/base/text.h"

namespace gpumem {
namespace {

constexpr size_t kMostShownWithoutGaps = 6;
constexpr size_t kMostForksShown = 2;
constexpr int kShareAtFirstFork = 8;  // An eighth.
constexpr int kShareFurtherOut = 3;

}  // namespace

// The paths that have their first `depth` frames in common.
struct Culprits::Group {
  std::span<const Path> paths;
  size_t depth = 0;
  Amount amount = 0;
  Amount line_amount = 0;       // What it had just after its first fork. 0 before that.
  std::vector<size_t> forks{};  // The frames at which it left other paths.
  bool is_whole = false;        // The paths have no more frames.
  size_t other_callers = 0;     // In a row of callers that are each too small for their own.
};

Culprits::Culprits(const std::vector<CallSite>& sites) {
  std::unordered_map<std::string, uint32_t> places;
  for (const CallSite& site : sites) {
    Path& path = paths_.emplace_back(Path{{}, &site.usage});
    for (const Frame* frame : own_frames(site.stack)) {
      const auto [entry, is_new] = places.try_emplace(frame->identity(), frames_.size());
      if (is_new) frames_.push_back(frame);
      if (path.frames.empty() || path.frames.back() != entry->second)
        path.frames.push_back(entry->second);
    }
  }
  std::sort(paths_.begin(), paths_.end(),
            [](const Path& a, const Path& b) { return a.frames < b.frames; });
}

// A group for each next frame whose amount is above 0, largest first.
std::vector<Culprits::Group> Culprits::callers_of(const Group& group, Measure measure) {
  const auto next_of = [&](const Path& path) {
    return group.depth < path.frames.size() ? int64_t{path.frames[group.depth]} : -1;
  };
  std::vector<Group> callers;
  for (std::span<const Path> rest = group.paths; !rest.empty();) {
    const int64_t next = next_of(rest.front());
    Group caller = group;
    size_t count = 0;
    for (caller.amount = 0; count < rest.size() && next_of(rest[count]) == next; ++count)
      caller.amount += measure(*rest[count].usage);
    caller.paths = rest.first(count);
    rest = rest.subspan(count);
    caller.is_whole = next < 0;
    if (!caller.is_whole && count < group.paths.size() && group.depth > 0)
      caller.forks.push_back(group.depth);
    if (!caller.is_whole) ++caller.depth;
    if (caller.amount > 0) callers.push_back(std::move(caller));
  }
  std::stable_sort(callers.begin(), callers.end(),
                   [](const Group& a, const Group& b) { return a.amount > b.amount; });
  return callers;
}

void Culprits::part(Group group, Measure measure, std::vector<Group>& open,
                    std::vector<Group>& rows) const {
  if (group.is_whole) return rows.push_back(std::move(group));
  std::vector<Group> callers = callers_of(group, measure);
  size_t parted = callers.size();
  if (group.depth > 0 && callers.size() > 1) {
    const bool is_first = group.line_amount == 0;
    const Amount median = callers[callers.size() / 2].amount;
    const auto stands_out = [&](const Group& caller) {
      if (!is_first) return caller.amount * kShareFurtherOut >= group.line_amount;
      return caller.amount * kShareAtFirstFork >= group.amount || caller.amount >= 2 * median;
    };
    const Frame& callee = *frames_[group.paths.front().frames[group.depth - 1]];
    const auto is_recursion = [&](const Group& caller) {
      const Frame& frame = *frames_[caller.paths.front().frames[caller.depth - 1]];
      return !caller.is_whole && !frame.function.empty() && frame.function == callee.function &&
             frame.file == callee.file;
    };
    parted = std::find_if_not(callers.begin(), callers.end(), stands_out) - callers.begin();
    // The branches of a function that calls itself twice would part without end.
    if (!is_first && std::any_of(callers.begin(), callers.end(), is_recursion)) parted = 0;
    if (parted + 1 == callers.size()) ++parted;
    for (Group& caller : callers) caller.line_amount = is_first ? caller.amount : group.line_amount;
  }
  if (parted < callers.size()) {
    // Sites that were joined have lost their callers. The small callers go with those, if there are
    // any, and else the largest of them names the row.
    const auto cut = std::find_if(callers.begin(), callers.end(), std::mem_fn(&Group::is_whole));
    if (cut != callers.end()) {
      if (cut < callers.begin() + parted) --parted;
      std::iter_swap(cut, callers.begin() + parted);
    }
    Group& rest = rows.emplace_back(callers[parted]);
    rest.other_callers = rest.is_whole ? 0 : callers.size() - parted - 1;
    for (size_t i = parted + 1; i < callers.size(); ++i) rest.amount += callers[i].amount;
  }
  std::move(callers.begin(), callers.begin() + parted, std::back_inserter(open));
}

std::vector<Culprits::Row> Culprits::rank(Measure measure, size_t count) const {
  std::vector<Group> rows;
  for (std::vector<Group> open{{paths_}}; !open.empty();) {
    Group group = std::move(open.back());
    open.pop_back();
    part(std::move(group), measure, open, rows);
  }
  std::sort(rows.begin(), rows.end(), [](const Group& a, const Group& b) {
    return a.amount != b.amount ? a.amount > b.amount : a.paths.data() < b.paths.data();
  });
  std::vector<Row> best;
  for (const Group& row : std::span(rows).first(std::min(count, rows.size())))
    best.push_back(
        {static_cast<uint64_t>(std::min<Amount>(row.amount, UINT64_MAX)), describe(row)});
  return best;
}

// How many of its outermost frames some other path has too.
size_t Culprits::shared_outer_frames(const Path& path) const {
  size_t most = 0;
  for (const Path& other : paths_) {
    const auto differs = std::mismatch(path.frames.rbegin(), path.frames.rend(),
                                       other.frames.rbegin(), other.frames.rend())
                             .first;
    if (differs != path.frames.rend())
      most = std::max<size_t>(most, differs - path.frames.rbegin());
  }
  return most;
}

// Shows the frames up to the last that tells this row from another: seen from the allocation, or
// seen from main, which finds the caller of wrappers that nothing else calls.
std::string Culprits::describe(const Group& row) const {
  if (row.depth == 0) return summary_of({});
  const Path& path = row.paths.front();
  const auto frame = [&](size_t at) { return frames_[path.frames[at]]; };
  std::set<size_t> shown{0};
  shown.insert(row.forks.end() - std::min(kMostForksShown, row.forks.size()), row.forks.end());
  shown.insert(row.other_callers > 0 ? row.depth - 1 : row.depth - 1 - shared_outer_frames(path));
  const auto show_first = [&](size_t end, auto differs) {
    size_t at = 0;
    while (at < end && !differs(*frame(at))) ++at;
    if (at < end) shown.insert(at);
  };
  show_first(row.depth, [](const Frame& each) { return each.language == kPython; });
  const size_t last = std::max(*shown.rbegin(), std::min<size_t>(1, row.depth - 1));
  show_first(last, [&](const Frame& each) { return each.file != frame(0)->file; });
  shown.insert({last, std::max<size_t>(last, 1) - 1});
  std::vector<std::string> parts;
  for (size_t at = 0; at <= last; ++at) {
    if (last < kMostShownWithoutGaps || shown.contains(at)) {
      parts.push_back(frame(at)->text());
    } else if (shown.contains(at - 1)) {
      parts.emplace_back("...");
    }
  }
  const size_t others = row.other_callers;
  if (others > 0)
    parts.back() +=
        fmt::format(" and {} other caller{}", readable_count(others), others == 1 ? "" : "s");
  return join(parts, " < ");
}

}  // namespace gpumem
