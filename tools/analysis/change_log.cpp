#include "tools/analysis/change_log.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "tools/analysis/live_blocks.h"

namespace gpumem {
namespace {

using Change = ChangeLog::Change;

// Each memory has a level of live bytes and one of held bytes. The last is all devices' live bytes.
constexpr size_t kAllDevices = 2 * (kPinnedHost + 1);

size_t level_of(const Change& change) { return 2 * change.device + (change.held ? 1 : 0); }

Change effect_of(const ChangeLog::Step& step, const std::vector<Change>& changes) {
  Change change = changes[step.change];
  if (!step.takes_back) return change;
  change.bytes = -change.bytes;
  change.blocks = -change.blocks;
  change.calls = change.allocated_bytes = 0;
  return change;
}

// Wraps around, as a damaged file can hold any number of the largest blocks.
void add_to(int64_t& sum, int64_t more) { __builtin_add_overflow(sum, more, &sum); }

// How many of the steps lead up to the highest point of each level, and all of them; in order.
std::vector<size_t> cuts_in(std::span<const ChangeLog::Step> steps,
                            const std::vector<Change>& changes) {
  struct Level {
    int64_t now = 0;
    int64_t highest = 0;
    size_t steps_to_highest = 0;
  };
  std::map<size_t, Level> levels;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Change change = effect_of(steps[i], changes);
    const auto move = [&](Level& level) {
      add_to(level.now, change.bytes);
      if (level.now > level.highest) level = {level.now, level.now, i + 1};
    };
    move(levels[level_of(change)]);
    if (!change.held && change.device != kPinnedHost) move(levels[kAllDevices]);
  }
  std::vector<size_t> cuts{steps.size()};
  for (const auto& [which, level] : levels) {
    size_t cut = level.steps_to_highest;
    while (cut > 0 && steps[cut - 1].goes_on) ++cut;
    cuts.push_back(cut);
  }
  std::sort(cuts.begin(), cuts.end());
  return cuts;
}

// Gains come last, so that no level passes through a height that it never had.
std::vector<Change> sums_of(std::span<const ChangeLog::Step> steps,
                            const std::vector<Change>& changes) {
  std::vector<Change> sums;
  tsl::robin_map<uint64_t, size_t, AddressHash> places;
  for (const ChangeLog::Step& step : steps) {
    const Change change = effect_of(step, changes);
    const uint64_t key =
        uint64_t{change.site} << 32 | level_of(change) << 20 | change.size_bits << 12;
    const auto [place, is_new] = places.try_emplace(key, sums.size());
    if (is_new) {
      sums.push_back(change);
      continue;
    }
    Change& sum = sums[place->second];
    add_to(sum.bytes, change.bytes);
    sum.blocks += change.blocks;
    sum.calls += change.calls;
    sum.allocated_bytes += change.allocated_bytes;
  }
  std::partition(sums.begin(), sums.end(), [](const Change& sum) { return sum.bytes <= 0; });
  return sums;
}

}  // namespace

size_t ChangeLog::ChangeHash::operator()(const Change& change) const {
  uint64_t hash = 0;
  for (const uint64_t part : {static_cast<uint64_t>(change.bytes), change.allocated_bytes,
                              uint64_t{change.site} << 32 | level_of(change)}) {
    hash = (hash ^ part) * 0x9E3779B97F4A7C15U;
    hash ^= hash >> 32;
  }
  return hash;
}

void ChangeLog::add(const Event& event) {
  Change change;
  change.device = static_cast<uint16_t>(event.device);
  if (event.kind == Record::kHeld) {
    change.held = true;
    change.bytes =
        static_cast<int64_t>(event.bytes - std::exchange(held_bytes_[event.device], event.bytes));
  } else if (begins_block(event) || ends_block(event)) {
    change.bytes = static_cast<int64_t>(event.bytes);
    change.blocks = 1;
    change.calls = event.kind == Record::kRestore ? 0 : 1;
    change.allocated_bytes = change.calls * event.bytes;
    change.site = event.site;
    change.size_bits = size_bits_of(event.bytes);
  } else {
    return;
  }
  if (steps_.size() == next_thinning_) thin_to_fit();
  append(event.nanoseconds, change, ends_block(event));
}

void ChangeLog::finish() {
  if (slice_nanoseconds_ > 0) thin();  // So that the end has the same detail as the rest.
}

void ChangeLog::append(uint64_t nanoseconds, const Change& change, bool takes_back) {
  const auto [number, is_new] = numbers_.try_emplace(change, changes_.size());
  if (is_new) changes_.push_back(change);
  steps_.push_back({nanoseconds, number->second, takes_back});
}

void ChangeLog::thin_to_fit() {
  constexpr uint64_t kFirstStepsInSlice = 64;
  const uint64_t span = steps_.back().nanoseconds - steps_.front().nanoseconds;
  slice_nanoseconds_ = std::max(slice_nanoseconds_, span / (1 + most_steps_ / kFirstStepsInSlice));
  slice_nanoseconds_ = std::bit_ceil(slice_nanoseconds_);
  for (thin(); steps_.size() > most_steps_ / 4 && slice_nanoseconds_ < span / 16; thin())
    slice_nanoseconds_ *= 8;
  // With very many sites, even the sums can be too many.
  next_thinning_ = std::max(most_steps_, 2 * steps_.size());
}

void ChangeLog::thin() {
  const std::vector<Change> changes = std::exchange(changes_, {});
  const std::vector<Step> steps = std::exchange(steps_, {});
  numbers_ = {};
  for (auto first = steps.begin(); first != steps.end();) {
    const uint64_t slice = first->nanoseconds / slice_nanoseconds_;
    const auto last = std::partition_point(first, steps.end(), [&](const Step& step) {
      return step.nanoseconds / slice_nanoseconds_ == slice;
    });
    size_t done = 0;
    for (const size_t cut : cuts_in({first, last}, changes)) {
      const std::span<const Step> piece(first + std::exchange(done, cut), first + cut);
      for (const Change& sum : sums_of(piece, changes)) {
        append(piece.back().nanoseconds, sum);
        steps_.back().goes_on = true;
      }
      if (!piece.empty()) steps_.back().goes_on = false;
    }
    first = last;
  }
}

}  // namespace gpumem
