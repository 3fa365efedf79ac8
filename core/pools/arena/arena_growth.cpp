// How the arena gets more room: from the driver, or by moving free chunks to where they are needed.
#include <algorithm>

#include "core/pools/arena/arena.h"
#include "core/pools/arena/runs.h"

namespace gpumem {
namespace {

// Moving free chunks to where they are needed may take this share of the time, after a head start.
constexpr int kRemapTimeShare = 50;
constexpr Duration kRemapHeadStart = std::chrono::seconds(2);

// Failing half-way through a growth this large would be slow, and starve others meanwhile.
constexpr size_t kGrowthWorthChecking = 256 * kMiB;

bool clearly_lacks(size_t bytes, CUdevice device) {
  CUdevice current = -1;
  size_t free = 0;
  size_t total = 0;
  return bytes >= kGrowthWorthChecking && driver.cuCtxGetDevice(&current) == CUDA_SUCCESS &&
         current == device && driver.cuMemGetInfo(&free, &total) == CUDA_SUCCESS && free < bytes;
}

}  // namespace

CUresult Arena::grow(StreamHeap& stream, size_t size, size_t most_extra) {
  vacate_moved();
  // Steps grow with the arena, so that a large one has few chunks and a small one little to spare.
  const size_t step =
      std::min({held_bytes() / 64, Chunks::kLargest, round_down(most_extra, chunks_.granule())});
  Span growth = choose_growth(stream, size, step);
  if (growth.size() == 0) {
    GPUMEM_TRY(chunks_.reserve(std::max(size, step)));
    growth = choose_growth(stream, size, step);
  }
  const bool has_time =
      held_bytes() + growth.size() > peak_held_ && now() > no_remap_until_ - kRemapHeadStart;
  if (const Time start = now(); (must_not_grow_by(growth.size(), size) || has_time) &&
                                move_free_chunks(stream, growth, size)) {
    if (has_time)
      no_remap_until_ = std::max(no_remap_until_, start) + (now() - start) * 2 * kRemapTimeShare;
    if (supply(stream, size)) return CUDA_SUCCESS;
    growth = choose_growth(stream, size, step);
  }
  if (clearly_lacks(excess(growth.size(), step), static_cast<CUdevice>(account.device)))
    return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = chunks_.map(growth);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && growth.size() <= round_up(step, chunks_.granule())) {
    growth = choose_growth(stream, size, 0);
    result = chunks_.map(growth);
  }
  GPUMEM_TRY(result);
  peak_held_ = std::max(peak_held_.get(), held_bytes());
  // A size that only grows earns nothing.
  if (growth.size() > given_back_ + step + chunks_.granule() || !account.is_recent(given_back_at_))
    given_back_ = 0;
  earned_ += std::min(growth.size(), given_back_);
  given_back_ = excess(given_back_, growth.size());
  stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    // The stream gets the run that holds the request. What lies beyond stays shared.
    Runs runs(own, shared_);
    const size_t before = runs.widen({growth.start, growth.start}, size).size();
    const size_t share = std::min(growth.size(), excess(stream.next_refill(size), before));
    const Span used{growth.start, growth.start + std::max(share, kAlignment)};
    if (used.end < growth.end) {
      shared_.insert({used.end, growth.end}, fence_clock.read(), fence_clock.last_tick());
    }
    runs.claim(runs.widen(used, size), used);
  });
  return CUDA_SUCCESS;
}

// The front of the first hole that, with the free ranges around it, has room. Empty if none has.
Span Arena::choose_growth(StreamHeap& stream, size_t size, size_t least) {
  const size_t granule = chunks_.granule();
  return stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    const Runs runs(own, shared_);
    for (const auto& [start, end] : chunks_.holes()) {
      if (runs.widen({start, end}, size).size() < size) continue;
      const size_t missing = excess(size, runs.widen({start, start}, size).size());
      const size_t bytes = round_up(std::max({missing, least, granule}), granule);
      return Span{start, std::min(start + bytes, end)};
    }
    return Span{};
  });
}

// Whether that would take the arena well past what the driver's pool needs for the same blocks, or
// past GPUMEM_LIMIT.
bool Arena::must_not_grow_by(size_t growth, size_t size) {
  peak_needed_ = std::max(
      {peak_needed_, excess(held_bytes(), free_bytes()) + size, account.usage.arena().peak});
  return (account.bounds.like_plain &&
          held_bytes() + growth > peak_needed_ + peak_needed_ / 4 + kSlack) ||
         account.held + growth > account.limit.value_or(SIZE_MAX) ||
         clearly_lacks(growth, static_cast<CUdevice>(account.device));
}

// Fills the front of `growth` with free chunks that lie in the wrong place. The stream's own may
// still be in use, but only by work that comes before its next.
bool Arena::move_free_chunks(StreamHeap& stream, Span growth, size_t size) {
  if (free_bytes() < kSlack / 2) return false;
  std::vector<std::pair<Span, Stamp>> movable;
  stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    const Span spared = Runs(own, shared_).widen(growth, growth.size() + size);
    size_t wanted = growth.size();
    for (FreeRanges* ranges : {&shared_, &own}) {
      for (Block* range : ranges->list(chunks_.granule(), kEndOfTime)) {
        if (wanted == 0 || (range->address < spared.end && range->end() > spared.start)) continue;
        const Span chunks =
            chunks_.chunks_within({range->address, range->end()}, wanted, Chunks::Fit::kAtMost);
        if (chunks.size() == 0) continue;
        movable.emplace_back(chunks, range->stamp);
        ranges->cut(range, chunks);
        wanted -= chunks.size();
      }
    }
  });
  Address next = growth.start;
  for (const auto& [span, stamp] : movable) {
    Span now_at = span;
    if (chunks_.move(span, next) == CUDA_SUCCESS) {
      moved_.push_back({span, {&stream, stamp}});
      now_at = {next, next + span.size()};
      next = now_at.end;
    }
    stream.adopt(new_record(now_at.start, now_at.size()));
  }
  return next > growth.start;
}

void Arena::vacate_moved() {
  const Stamp completed = skipped_waits_.completed_until();
  std::erase_if(moved_, [&](const auto& entry) {
    mutex_.check_held();
    const auto& [span, last_use] = entry;
    if (last_use.heap->retired() < last_use.stamp) last_use.heap->timeline()->poll();
    return last_use.stamp <= std::min(last_use.heap->retired(), completed) &&
           chunks_.vacate(span) == CUDA_SUCCESS;
  });
}

}  // namespace gpumem
