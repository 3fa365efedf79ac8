#include "core/pools/arena/arena.h"

#include <algorithm>

#include "core/driver/scopes.h"
#include "core/pools/arena/runs.h"

namespace gpumem {
namespace {

// Up to here the arena grows rather than take from other streams, which would only take it back.
constexpr size_t kSlack = 32 * kMiB;

constexpr size_t kRefillsToTakeAll = 16;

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

CUresult Arena::Heap::create(const Request& request, Block*& block) {
  const size_t size = round_up(request.bytes, kAlignment);
  const bool may_borrow = request.is_retry && request.stream != nullptr;
  bool grew = false;
  do {
    const CUresult result = arena_.refill(*this, size, grew);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && may_borrow &&
        arena_.borrow(*this, request.stream, size))
      continue;
    GPUMEM_TRY(result);
  } while ((block = reuse(request)) == nullptr);
  if (grew) account.statistics.misses.add();
  return CUDA_SUCCESS;
}

Arena::Arena(Account& memory, BlockTable& blocks, const SkippedWaits& skipped_waits)
    : Pool({.backing = Backing::kMapping}, memory, blocks, nullptr),
      skipped_waits_(skipped_waits),
      malloc_heap_(streams_.emplace_front(*this, nullptr)),
      chunks_(memory, static_cast<CUdevice>(memory.device)) {}

CUresult Arena::refill(StreamHeap& stream, size_t size, bool& grew) {
  const Lock lock(mutex_);
  refills_in_a_row_ = std::exchange(last_refilled_, &stream) == &stream ? refills_in_a_row_ + 1 : 0;
  if (refills_in_a_row_ >= kRefillsToTakeAll) give_all_shared(stream);
  if (supply(stream, size)) return CUDA_SUCCESS;
  const bool small = held_bytes() + size <= kSlack;
  if (!small && supply_from_others(stream, size)) return CUDA_SUCCESS;
  const CUresult result = grow(stream, size);
  grew |= result == CUDA_SUCCESS;
  if (result == CUDA_ERROR_OUT_OF_MEMORY && small && supply_from_others(stream, size)) {
    return CUDA_SUCCESS;
  }
  return result;
}

bool Arena::borrow(StreamHeap& heap, CUstream stream, size_t size) {
  const Lock lock(mutex_);
  if (free_bytes() < size) return false;
  const auto adopt = [&](StreamHeap& other, Stamp until) REQUIRES(mutex_) {
    std::vector<Block*> ranges;
    other.with_ranges([&](FreeRanges& theirs) {
      ranges = theirs.list(0, until);
      for (Block* range : ranges) theirs.remove(range);
    });
    for (Block* range : ranges) heap.adopt(range);
    return supply(heap, size);
  };
  // Each dependency could deadlock the program, so the stream most likely to be enough comes first.
  std::multimap<size_t, StreamHeap*, std::greater<>> lenders;
  for (StreamHeap& other : streams_) {
    const size_t idle = other.idle_bytes();
    if (&other != &heap && other.context != nullptr && idle > 0) lenders.emplace(idle, &other);
  }
  // Streams' own fences first: the context's also covers work that has nothing to do with this.
  for (const auto& [idle, lender] : lenders) {
    if (adopt(*lender, lender->timeline()->order_behind(stream))) return true;
  }
  for (const auto& [idle, lender] : lenders) {
    StreamHeap& other = *lender;
    Stamp stamp = 0;
    if (other.context->record(Timeline::Use::kPolled, stamp) != CUDA_SUCCESS) continue;
    if (adopt(other, other.context->timeline().order_behind(stream))) return true;
  }
  return false;
}

void Arena::trim(const Goal& goal, Chunks::Fit fit) {
  if (held_bytes() == 0 || goal.wanted() == 0) return;
  const Stamp until = goal.freed_by;
  const Lock lock(mutex_);
  look_at_contexts();
  for (StreamHeap& stream : streams_) {
    if (stream.idle_bytes() == 0) continue;
    if (stream.timeline() != nullptr) stream.timeline()->poll();
    stream.fence_soon();
    // A stream that is still at work keeps its fragments: they are what its next frees coalesce
    // with.
    collect(stream, until, stream.last_free() > until ? kMiB : 0);
  }
  unmap_shared(goal.wanted(), until, fit);
}

size_t Arena::releasable_bytes() {
  if (held_bytes() == 0) return 0;
  const Lock lock(mutex_);
  std::vector<Span> spans;
  const auto note = [&](const FreeRanges& ranges) {
    for (const Block* range : ranges.list(4 * kKiB, kEndOfTime)) {
      spans.push_back({range->address, range->end()});
    }
  };
  note(shared_);
  for (StreamHeap& stream : streams_) stream.with_ranges(note);
  std::sort(spans.begin(), spans.end(), [](Span a, Span b) { return a.start < b.start; });
  size_t bytes = 0;
  for (size_t i = 0; i < spans.size();) {
    Span run = spans[i];
    for (++i; i < spans.size() && spans[i].start == run.end; ++i) run.end = spans[i].end;
    bytes += chunks_.chunks_within(run).size();
  }
  return bytes;
}

CUresult Arena::open_to(const CUmemAccessDesc& access) {
  const Lock lock(mutex_);
  return chunks_.set_access(access);
}

// Each heap is compared with the shared ranges alone, as blocks move between heaps meanwhile.
void Arena::check_invariants() {
  const Lock lock(mutex_);
  chunks_.check_invariants();
  shared_.check_invariants();
  std::map<Address, Address> shared_ends;
  for (const Block* range : shared_.list(0, kEndOfTime)) {
    CHECK(chunks_.is_mapped({range->address, range->end()}));
    shared_ends[range->end()] = range->address;
  }
  for (StreamHeap& stream : streams_) {
    stream.check_invariants();
    for (const Span span : stream.idle_spans()) {
      const auto next = shared_ends.upper_bound(span.start);
      CHECK(chunks_.is_mapped(span) && (next == shared_ends.end() || next->second >= span.end));
    }
  }
}

size_t Arena::free_bytes() const {
  if (held_bytes() == 0) return 0;
  size_t bytes = shared_.bytes();
  for (const StreamHeap& stream : streams_) bytes += stream.idle_bytes();
  return bytes;
}

// Ranges coalesce only within one set, so a stream that has the arena to itself does best with all.
void Arena::give_all_shared(StreamHeap& stream) {
  stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    for (Block* range : shared_.list(0, kEndOfTime)) {
      shared_.remove(range);
      own.insert(range, fence_clock.last_tick());
    }
  });
}

// From the stream's own ranges and the shared ones.
bool Arena::supply(StreamHeap& stream, size_t size) {
  return stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    if (own.good_fit(size) != nullptr) return true;
    if (Block* range = shared_.good_fit(size)) {
      const size_t share = std::min(range->size, stream.next_refill(size));
      const Span part{range->address, range->address + share};
      own.insert(part, range->stamp);
      shared_.cut(range, part);
      return true;
    }
    Runs runs(own, shared_);
    const std::optional<Span> run = runs.find(size);
    if (run) runs.claim(*run);
    return run.has_value();
  });
}

// Cheapest first: what is known to be retired, then what streams' fences show, then the context's.
bool Arena::supply_from_others(StreamHeap& stream, size_t size) {
  if (free_bytes() <= stream.idle_bytes() + shared_.bytes()) return false;
  const auto any_gives = [&](auto prepare) REQUIRES(mutex_) {
    for (StreamHeap& other : streams_) {
      if (&other == &stream || other.idle_bytes() == 0) continue;
      prepare(other);
      if (collect(other, kEndOfTime) && supply(stream, size)) return true;
    }
    return false;
  };
  if (any_gives([](StreamHeap& other) {
        if (other.timeline() != nullptr) other.timeline()->poll();
      })) {
    return true;
  }
  look_at_contexts();
  return any_gives([](StreamHeap& other) { other.fence_soon(); });
}

// Moves a stream's retired ranges to the shared ones. True if there were any.
bool Arena::collect(StreamHeap& stream, Stamp until, size_t smallest) {
  return stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    const std::vector<Block*> retired = own.list(smallest, std::min(until, stream.retired()));
    for (Block* range : retired) {
      own.remove(range);
      shared_.insert(range, fence_clock.last_tick());
    }
    return !retired.empty();
  });
}

// An idle context retires every earlier free, also those of streams that sleep or have ended.
void Arena::look_at_contexts() {
  std::vector<ContextFences*> seen;
  for (const StreamHeap& stream : streams_) {
    if (stream.context == nullptr || stream.idle_bytes() == 0) continue;
    if (std::find(seen.begin(), seen.end(), stream.context) != seen.end()) continue;
    seen.push_back(stream.context);
    stream.context->is_idle();
  }
}

CUresult Arena::grow(StreamHeap& stream, size_t size) {
  // Steps grow with the arena, so that a large one has few chunks and a small one little to spare.
  const size_t step = std::min(held_bytes() / 64, Chunks::kLargest);
  Span growth = choose_growth(stream, size, step);
  if (growth.size() == 0) {
    GPUMEM_TRY(chunks_.reserve(std::max(size, step)));
    growth = choose_growth(stream, size, step);
  }
  if (held_bytes() + growth.size() > peak_held_ && now() > no_remap_until_ - kRemapHeadStart) {
    const Time start = now();
    make_room(stream, growth, size);
    no_remap_until_ = std::max(no_remap_until_, start) + (now() - start) * 3 * kRemapTimeShare;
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

// Unmaps free chunks that lie in the wrong place, so that the growth does not set a new peak.
void Arena::make_room(StreamHeap& stream, Span growth, size_t size) {
  if (free_bytes() < std::max(growth.size(), kSlack) / 2) return;
  if (stream.context != nullptr) {
    stream.timeline()->poll();
    stream.context->is_idle();
  }
  std::vector<Span> movable;
  stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    const Span spared = Runs(own, shared_).widen(growth, growth.size() + size);
    size_t wanted = held_bytes() + growth.size() - peak_held_;
    for (FreeRanges* ranges : {&shared_, &own}) {
      const Stamp until = std::min(ranges == &own ? stream.retired() : kEndOfTime,
                                   skipped_waits_.completed_until());
      for (Block* range : ranges->list(chunks_.granule(), until)) {
        if (wanted == 0 || (range->address < spared.end && range->end() > spared.start)) continue;
        const Span whole = chunks_.chunks_within({range->address, range->end()}, wanted);
        if (whole.size() == 0) continue;
        ranges->cut(range, whole);
        movable.push_back(whole);
        wanted = excess(wanted, whole.size());
      }
    }
  });
  for (const Span span : movable) {
    if (chunks_.unmap(span) != CUDA_SUCCESS) shared_.insert(span, fence_clock.read());
  }
}

void Arena::unmap_shared(size_t wanted, Stamp until, Chunks::Fit fit) {
  until = std::min(until, skipped_waits_.completed_until());
  shared_.join(until);
  for (Block* range : shared_.list(chunks_.granule(), until)) {
    const Span whole = chunks_.chunks_within({range->address, range->end()}, wanted, fit);
    if (whole.size() == 0 || chunks_.unmap(whole) != CUDA_SUCCESS) continue;
    shared_.cut(range, whole);
    wanted = excess(wanted, whole.size());
  }
}

}  // namespace gpumem
