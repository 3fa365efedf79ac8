// Ranks the program's own lines, and shows for each the frames that tell it from the others.
#pragma once

#include "core/base/function_ref.h"
#include "core/model/call_site.h"

namespace gpumem {

// Only the program's own frames count, and a line that calls itself counts once. Sites that begin
// with the same ones share a wrapper, and are parted where their callers first differ. Further out,
// a caller is parted from the rest only if it has a large share, so that a line that is reached in
// many ways stays one row.
//
// The sites are resolved, and outlive this. Each counts in one row at most.
class Culprits {
 public:
  struct Row {
    uint64_t amount;
    std::string frames;  // "inner (a.py:3) < ... < outer (a.py:40)"
  };

  explicit Culprits(const std::vector<CallSite>& sites);

  // Up to `count` rows whose measure is above 0, highest first.
  template <typename Number>
  std::vector<Row> ranked_by(Number SiteUsage::*measure, size_t count) const {
    return rank([&](const SiteUsage& usage) { return Amount{usage.*measure}; }, count);
  }

 private:
  using Amount = __int128_t;  // Growth has a sign, and no sum overflows.
  using Measure = FunctionRef<Amount(const SiteUsage&)>;

  struct Path {
    std::vector<uint32_t> frames;  // Places in frames_, innermost first.
    const SiteUsage* usage;
  };
  struct Group;

  std::vector<Row> rank(Measure measure, size_t count) const;
  static std::vector<Group> callers_of(const Group& group, Measure measure);
  void part(Group group, Measure measure, std::vector<Group>& open, std::vector<Group>& rows) const;
  size_t shared_outer_frames(const Path& path) const;
  std::string describe(const Group& row) const;

  std::vector<const Frame*> frames_;
  std::vector<Path> paths_;  // Sorted, so those with the same inner frames are neighbours.
};

}  // namespace gpumem
