// Runs: stretches of free addresses that lie in several ranges, a stream's own and shared ones.
#pragma once

#include <optional>

#include "core/blocks/free_ranges.h"
#include "core/order/fence_clock.h"

namespace gpumem {

// Both sets must stay locked for as long as this is used.
class Runs {
 public:
  Runs(FreeRanges& own, FreeRanges& shared) : own_(own), shared_(shared) {}

  // Widens a span over the free ranges before it, and then after it, until it has `size` bytes.
  Span widen(Span span, size_t size) const {
    while (span.size() < size) {
      const Block* before = own_.ending_at(span.start);
      if (before == nullptr) before = shared_.ending_at(span.start);
      if (before == nullptr) break;
      span.start = before->address;
    }
    while (span.size() < size) {
      const Block* after = own_.starting_at(span.end);
      if (after == nullptr) after = shared_.starting_at(span.end);
      if (after == nullptr) break;
      span.end = after->end();
    }
    return span;
  }

  // A run of at least `size`. It starts only from large pieces, so it may miss a run of fragments.
  std::optional<Span> find(size_t size) const {
    Span run;
    for (const FreeRanges* ranges : {&own_, &shared_}) {
      int tries = 0;
      ranges->bins().any_from_top([&](const Block* range) {
        if (run.size() >= size || range->size < std::min(size / 4, FreeRanges::kLargeRange) ||
            ++tries > kMostTries)
          return true;
        run = widen({range->address, range->end()}, size);
        return false;
      });
    }
    return run.size() >= size ? std::optional(run) : std::nullopt;
  }

  // Makes the run one of the stream's own ranges. Its part `fresh` is in neither set yet.
  void claim(Span run, Span fresh = {}) {
    Stamp latest = fresh.size() > 0 ? fence_clock.read() : 0;
    for (Address address = run.start; address < run.end;) {
      if (address == fresh.start) {
        address = fresh.end;
        continue;
      }
      FreeRanges& holder = own_.starting_at(address) != nullptr ? own_ : shared_;
      Block* range = holder.starting_at(address);
      latest = std::max<Stamp>(latest, range->stamp);
      address = range->end();
      holder.cut(range, {range->address, address});
    }
    own_.insert(run, latest);
  }

 private:
  static constexpr int kMostTries = 64;

  FreeRanges& own_;
  FreeRanges& shared_;
};

}  // namespace gpumem
