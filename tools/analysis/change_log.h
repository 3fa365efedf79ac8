// Every change to a recording's live and held bytes, in order, small enough to go into a page.
#pragma once

#include <tsl/robin_map.h>

#include <vector>

#include "core/model/event.h"

namespace gpumem {

// A program makes the same few changes again and again, so each is stored once, and a step names
// it. Past `most_steps`, the steps within each slice of time are replaced by their sums. Invariant:
// the steps up to any step's time add up to what each site really held then, and the highest point
// of each memory, and of all devices together, is among those times.
class ChangeLog {
 public:
  struct Change {
    int64_t bytes = 0;
    int64_t blocks = 0;
    uint64_t calls = 0;
    uint64_t allocated_bytes = 0;
    uint32_t site = 0;
    uint16_t device = 0;
    bool held = false;      // To what the allocator holds, which has no site or blocks.
    uint8_t size_bits = 0;  // The blocks have up to 2 ^ size_bits bytes each.

    bool operator==(const Change&) const = default;
  };

  struct Step {
    uint64_t nanoseconds;
    uint32_t change;
    bool takes_back;  // The change's bytes and blocks are subtracted, and its calls do not count.
    bool goes_on = false;  // With the next step, it is part of the sum of a stretch.
  };

  explicit ChangeLog(size_t most_steps) : most_steps_(most_steps), next_thinning_(most_steps) {}

  // Events as for_each_paired() gives them.
  void add(const Event& event);
  void finish();

  const std::vector<Change>& changes() const { return changes_; }
  const std::vector<Step>& steps() const { return steps_; }
  uint64_t slice_nanoseconds() const { return slice_nanoseconds_; }  // 0 while it has every event.

 private:
  struct ChangeHash {
    size_t operator()(const Change& change) const;
  };

  void append(uint64_t nanoseconds, const Change& change, bool takes_back = false);
  void thin_to_fit();
  void thin();

  size_t most_steps_;
  size_t next_thinning_;
  uint64_t slice_nanoseconds_ = 0;
  std::vector<Change> changes_;
  tsl::robin_map<Change, uint32_t, ChangeHash> numbers_;
  std::vector<Step> steps_;
  std::vector<uint64_t> held_bytes_ = std::vector<uint64_t>(kPinnedHost + 1);
};

}  // namespace gpumem
