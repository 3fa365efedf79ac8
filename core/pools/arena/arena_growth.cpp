// How the arena gets more room: from the driver, or by moving free chunks to where they are needed.
#include <algorithm>
#include <map>
#include <set>

#include "core/pools/arena/arena.h"
#include "core/pools/arena/runs.h"

namespace gpumem {
namespace {

// Moving free chunks to where they are needed may take this share of the time, after a head start.
constexpr int kRemapTimeShare = 50;
constexpr Duration kRemapHeadStart = std::chrono::seconds(2);

// Moves whose old addresses a stream may still use, and that later calls will have to unmap.
constexpr ptrdiff_t kMostPendingMoves = 64;

// A request unmaps about this much more than its own size at a time, so none pays for all of them.
constexpr size_t kLeastVacated = 256 * kMiB;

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

CUresult Arena::grow(StreamHeap& stream, size_t size, size_t most_extra, Overflow* overflow) {
  vacate_moved(kLeastVacated + size);
  if (stream.last_free() > stream.fenced()) stream.fence_soon();  // Or its chunks could not move.
  // Steps grow with the arena, so that a large one has few chunks and a small one little to spare.
  const size_t step =
      std::min({held_bytes() / 64, Chunks::kLargest, round_down(most_extra, chunks_.granule())});
  Span growth;
  GPUMEM_TRY(find_room(stream, size, step, 0, growth));
  const size_t needed = std::max(most_needed_.get(), used_bytes() + size);
  if (should_move_chunks(stream, needed, growth.size())) {
    const Time start = now();
    size_t missing = 0;
    const bool is_enough = rearrange(stream, size, missing);
    no_remap_until_ = std::max(no_remap_until_, start) + (now() - start) * 2 * kRemapTimeShare;
    if (is_enough) {
      most_needed_ = needed;
      return CUDA_SUCCESS;
    }
    GPUMEM_TRY(find_room(stream, size, step, 0, growth));
  }
  if (overflow == nullptr &&
      clearly_lacks(excess(growth.size(), step), static_cast<CUdevice>(account.device)))
    return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = chunks_.map(growth, overflow);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && growth.size() <= round_up(step, chunks_.granule())) {
    growth = choose_growth(stream, size, 0);
    result = chunks_.map(growth, overflow);
  }
  if (size_t missing = 0; result == CUDA_ERROR_OUT_OF_MEMORY && rearrange(stream, size, missing)) {
    most_needed_ = needed;
    return CUDA_SUCCESS;
  }
  GPUMEM_TRY(result);
  peak_held_ = std::max(peak_held_.get(), held_bytes());
  most_needed_ = needed;
  // A size that only grows earns nothing.
  if (growth.size() > given_back_ + step + chunks_.granule() || !account.is_recent(given_back_at_))
    given_back_ = 0;
  earned_ += std::min(growth.size(), given_back_);
  given_back_ = excess(given_back_, growth.size());
  share_growth(stream, size, growth);
  return CUDA_SUCCESS;
}

// Whether to move free chunks before `growth` more bytes are mapped. `needed` is most_needed_, with
// this request.
bool Arena::should_move_chunks(const StreamHeap& stream, size_t needed, size_t growth) {
  const bool has_time = held_bytes() + growth > peak_held_ && free_bytes() >= kSlack / 2 &&
                        now() > no_remap_until_ - kRemapHeadStart;
  // Bytes under a release threshold cannot go back, so only moving them keeps the peak's bound.
  const bool must_move = account.bounds.like_plain && program_pool.has_threshold &&
                         held_bytes() + growth > needed + needed / 4 + kSlack;
  // While its stream is far behind, it grows instead, as the driver's pool does. Only a rising peak
  // keeps the bound even then.
  const auto is_pending = [&](const Moved& moved) {
    return moved.user == &stream && moved.stamp > stream.retired();
  };
  const bool is_behind = std::ranges::count_if(moved_, is_pending) >= kMostPendingMoves;
  return (is_behind ? must_move && needed > most_needed_ : has_time || must_move) ||
         clearly_lacks(growth, static_cast<CUdevice>(account.device));
}

// The stream gets the run that holds its request of `size`. What lies beyond stays shared.
void Arena::share_growth(StreamHeap& stream, size_t size, Span growth) {
  stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    Runs runs(own, shared_);
    const size_t before = runs.widen({growth.start, growth.start}, size).size();
    const size_t share = std::min(growth.size(), excess(stream.next_refill(size), before));
    const Span used{growth.start, growth.start + std::max(share, kAlignment)};
    if (used.end < growth.end) {
      shared_.insert({used.end, growth.end}, fence_clock.read(), fence_clock.last_tick());
    }
    runs.claim(runs.widen(used, size), used);
  });
}

// The front of the hole that needs the least to make room, with the free ranges around it. Empty if
// no hole would do. The hole must go on for `spare` bytes after that.
Span Arena::choose_growth(StreamHeap& stream, size_t size, size_t least, size_t spare) {
  const size_t granule = chunks_.granule();
  return stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    const Runs runs(own, shared_);
    Span best;
    for (const auto& [start, end] : chunks_.holes()) {
      if (runs.widen({start, end}, size).size() < size) continue;
      const size_t missing = excess(size, runs.widen({start, start}, size).size());
      const size_t bytes = round_up(std::max({missing, least, granule}), granule);
      const Span front{start, std::min(start + bytes, end)};
      if (end - front.end < spare) continue;
      if (best.size() == 0 || front.size() < best.size()) best = front;
      if (missing <= least) break;
    }
    return best;
  });
}

// The same, in new addresses if need be.
CUresult Arena::find_room(StreamHeap& stream, size_t size, size_t least, size_t spare, Span& room) {
  if ((room = choose_growth(stream, size, least, spare)).size() > 0) return CUDA_SUCCESS;
  GPUMEM_TRY(chunks_.reserve(round_up(std::max(size, least), chunks_.granule()) + spare));
  room = choose_growth(stream, size, least, spare);
  return CUDA_SUCCESS;
}

// Tries to give the stream a range of `size` by moving free chunks. If that is not enough, it may
// set `missing` to what would still have to be mapped.
bool Arena::rearrange(StreamHeap& stream, size_t size, size_t& missing) {
  vacate_moved(kLeastVacated + size);
  if (free_bytes() < chunks_.granule()) return false;
  // A chunk can move only if it lies within one range.
  shared_.join(kEndOfTime);
  stream.with_ranges([&](FreeRanges& own) { own.join(stream.fenced()); });
  if (supply(stream, size)) return true;
  // Chunks move whole, so the last one may reach further than is needed.
  Span room;
  if (find_room(stream, size, 0, Chunks::kLargest, room) != CUDA_SUCCESS) return false;
  if (move_free_chunks(stream, room, size)) {
    if (supply(stream, size)) return true;
    room = choose_growth(stream, size, 0);
  }
  if (room.size() > 0) missing = room.size();
  return false;
}

// Fills `room` with free chunks that lie in the wrong place. The stream's own may still be in use,
// but only by work that comes before its next. They need a fence, which tells when their old
// addresses can go.
bool Arena::move_free_chunks(StreamHeap& stream, Span room, size_t size) {
  std::vector<Moved> movable;
  stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    const Span spared = Runs(own, shared_).widen(room, size);
    Address filled = room.start;
    for (StreamHeap* user : {static_cast<StreamHeap*>(nullptr), &stream}) {
      FreeRanges& ranges = user != nullptr ? own : shared_;
      for (Block* range :
           ranges.list(chunks_.granule(), user != nullptr ? user->fenced() : kEndOfTime)) {
        if (filled >= room.end) return;
        if (spared.overlaps({range->address, range->end()})) continue;
        const Span chunks =
            chunks_.chunks_within({range->address, range->end()}, room.end - filled);
        if (chunks.size() == 0) continue;
        movable.push_back({chunks, user, range->stamp});
        ranges.cut(range, chunks);
        filled += chunks.size();
      }
    }
  });
  Address next = room.start;
  for (const Moved& chunks : movable) {
    Span now_at = chunks.span;
    if (chunks_.move(chunks.span, next) == CUDA_SUCCESS) {
      now_at = {next, next + now_at.size()};
      std::map<StreamHeap*, Stamp> earlier_users;
      for (const Moved& earlier : moved_) {
        if (!earlier.now_at.overlaps(chunks.span)) continue;
        Stamp& last = earlier_users[earlier.user];
        last = std::max(last, earlier.stamp);
      }
      for (const auto& [user, stamp] : earlier_users) moved_.push_back({{}, user, stamp, now_at});
      moved_.push_back({chunks.span, chunks.user, chunks.stamp, now_at});
      next = now_at.end;
    }
    stream.with_ranges([&](FreeRanges& own) { own.insert(now_at, chunks.stamp); });
  }
  vacate_moved(kLeastVacated + size);
  return next > room.start;
}

// Unmaps old addresses that are out of use, and begins no more after `most_bytes`.
void Arena::vacate_moved(size_t most_bytes) {
  const Stamp completed = skipped_waits_.completed_until();
  std::set<StreamHeap*> polled;
  std::erase_if(moved_, [&](const Moved& moved) {
    mutex_.check_held();
    const auto in_use = [&] {
      return moved.user != nullptr && moved.user->retired() < moved.stamp;
    };
    if (in_use() && polled.insert(moved.user).second) moved.user->poll();
    if (in_use() || moved.stamp > completed || most_bytes == 0) return false;
    most_bytes = excess(most_bytes, moved.span.size());
    return moved.span.size() == 0 || chunks_.vacate(moved.span) == CUDA_SUCCESS;
  });
}

}  // namespace gpumem
