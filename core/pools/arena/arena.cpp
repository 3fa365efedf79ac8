#include "core/pools/arena/arena.h"

#include <algorithm>

#include "core/driver/scopes.h"
#include "core/pools/arena/runs.h"

namespace gpumem {
namespace {

constexpr size_t kRefillsToTakeAll = 16;
constexpr Duration kDriversAsyncPair{750};  // When its pool need not grow.

}  // namespace

Block* Arena::Heap::gather(const Request& request, size_t room, size_t& growth) {
  const size_t size = round_up(request.bytes, kAlignment);
  const Lock lock(arena_.mutex_);
  if (arena_.find_idle(*this, size, true)) return reuse(request);
  if (const size_t missing = arena_.choose_growth(*this, size, 0).size(); missing > 0) {
    growth = missing;
    if (missing <= room) return nullptr;
  }
  Block* block = arena_.rearrange(*this, size, growth) ? reuse(request) : nullptr;
  if (block != nullptr) account.statistics.misses.add();
  return block;
}

CUresult Arena::Heap::create(const Request& request, Block*& block) {
  const size_t size = round_up(request.bytes, kAlignment);
  const bool may_borrow = request.is_retry && request.stream != nullptr;
  bool grew = false;
  do {
    const CUresult result = arena_.refill(*this, size, request, grew);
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

StreamHeap& Arena::heap_of(Stream& stream) {
  if (StreamHeap* heap = existing_heap(stream)) return *heap;
  const Lock lock(mutex_);
  if (existing_heap(stream) == nullptr) stream.add_heap(streams_.emplace_front(*this, &stream));
  return *existing_heap(stream);
}

StreamHeap* Arena::existing_heap(const StreamFences& stream) const {
  return static_cast<const Stream&>(stream).find_heap(
      [&](const ProgramPool& pool) { return &pool == &program_pool; });
}

void Arena::start_afresh(CUmemoryPool pool) {
  account.usage.reset_peak(program_pool.usage);
  const Lock lock(mutex_);
  chunks_.close_to_other_devices();
  earned_ = 0;
  given_back_ = 0;
  peak_held_ = 0;
  most_needed_ = 0;
  program_pool.threshold = 0;
  program_pool.has_threshold = program_pool.reuse_restricted = program_pool.is_current = false;
  program_pool.handle = pool;
}

bool Arena::find_idle(StreamHeap& stream, size_t size, bool at_any_size) {
  std::vector<Stream::Point> points;
  if (stream.fences != nullptr) stream.fences->list_followed(points);
  const auto from_points = [&](bool one_range) REQUIRES(mutex_) {
    for (const auto& [followed, stamp] : points) {
      StreamHeap* theirs = existing_heap(*followed);
      if (theirs != nullptr && adopt(stream, *theirs, stamp, size, one_range)) return true;
    }
    return false;
  };
  // A large buffer that goes round several streams stays in one place, and leaves the rest free.
  if ((size >= kMiB && from_points(true)) || supply(stream, size)) return true;
  if (!at_any_size && held_bytes() + size <= kSlack) return false;
  return supply_from_others(stream, size) || from_points(false);
}

CUresult Arena::refill(StreamHeap& stream, size_t size, const Request& request, bool& grew) {
  const Lock lock(mutex_);
  refills_in_a_row_ = std::exchange(last_refilled_, &stream) == &stream ? refills_in_a_row_ + 1 : 0;
  if (refills_in_a_row_ >= kRefillsToTakeAll) give_all_shared(stream);
  if (find_idle(stream, size, request.overflow != nullptr)) return CUDA_SUCCESS;
  const CUresult result = grow(stream, size, request.most_extra, request.overflow);
  grew |= result == CUDA_SUCCESS;
  const bool is_short = result == CUDA_ERROR_OUT_OF_MEMORY || result == kRefused;
  return is_short && find_idle(stream, size, true) ? CUDA_SUCCESS : result;
}

// Takes what another stream had freed by a stamp that this one comes after: one range that fits, or
// all.
bool Arena::adopt(StreamHeap& heap, StreamHeap& from, Stamp until, size_t size, bool one_range) {
  std::vector<Block*> ranges;
  from.with_ranges([&](FreeRanges& theirs) {
    if (!one_range) {
      ranges = theirs.extract(0, until);
    } else if (Block* fit = theirs.good_fit(size); fit != nullptr && fit->stamp <= until) {
      theirs.remove(fit);
      ranges = {fit};
    }
  });
  for (Block* range : ranges) heap.adopt(range);
  return !ranges.empty() && supply(heap, size);
}

bool Arena::borrow(StreamHeap& heap, CUstream stream, size_t size) {
  const Lock lock(mutex_);
  if (free_bytes() < size) return false;
  // Each dependency could deadlock the program, so the stream most likely to be enough comes first.
  std::multimap<size_t, StreamHeap*, std::greater<>> lenders;
  for (StreamHeap& other : streams_) {
    const size_t idle = other.idle_bytes();
    if (&other != &heap && other.context != nullptr && idle > 0) lenders.emplace(idle, &other);
  }
  // Streams' own fences first: the context's also covers work that has nothing to do with this.
  for (const auto& [idle, lender] : lenders) {
    if (adopt(heap, *lender, lender->fences->timeline.order_behind(stream), size)) return true;
  }
  for (const auto& [idle, lender] : lenders) {
    StreamHeap& other = *lender;
    Stamp stamp = 0;
    if (other.context->record(Timeline::Use::kPolled, stamp) != CUDA_SUCCESS) continue;
    if (adopt(heap, other, other.context->timeline().order_behind(stream), size)) return true;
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
    stream.poll();
    stream.fence_soon();
    // A stream that is still at work keeps its fragments: they are what its next frees coalesce
    // with.
    collect(stream, until, stream.last_free() > until ? kMiB : 0);
  }
  vacate_moved();
  const size_t before = held_bytes();
  unmap_shared(goal.wanted(), until, fit);
  const size_t released = before - held_bytes();
  most_needed_ = std::min(most_needed_.get(), held_bytes());
  const bool is_emptied = fit == Chunks::Fit::kAtMost;  // By the program itself.
  if (released == 0 && !is_emptied) return;
  if (goal.is_for_bound) {
    earned_ = std::min(earned_.get(), held_bytes());
    given_back_ = released + (account.is_recent(given_back_at_) ? given_back_ : 0);
    given_back_at_ = fence_clock.read();
  } else {
    earned_ = is_emptied ? 0 : excess(earned_, released);
    given_back_ = 0;
  }
}

size_t Arena::free_chunk_bytes(bool look_at_all) {
  if (held_bytes() == 0) return 0;
  const Lock lock(mutex_);
  if (const size_t free = free_bytes(); free == held_bytes() || free < chunks_.granule()) {
    return free == held_bytes() ? free : 0;
  }
  std::vector<Span> spans;
  if (look_at_all) {
    for (const Block* range : shared_.list(0, kEndOfTime))
      spans.push_back({range->address, range->end()});
  } else {
    shared_.add_largest(spans);
  }
  for (StreamHeap& stream : streams_) {
    if (stream.idle_bytes() > 0) stream.add_idle_spans(spans, look_at_all);
  }
  std::sort(spans.begin(), spans.end(), [](Span a, Span b) { return a.start < b.start; });
  size_t bytes = 0;
  for (size_t i = 0; i < spans.size();) {
    Span run = spans[i];
    for (++i; i < spans.size() && spans[i].start == run.end; ++i) run.end = spans[i].end;
    if (run.size() >= chunks_.granule()) bytes += chunks_.chunks_within(run).size();
  }
  return bytes;
}

CUresult Arena::open_to(const CUmemAccessDesc& access) {
  const Lock lock(mutex_);
  return chunks_.set_access(access);
}

Duration Arena::time_saved() {
  const Lock lock(mutex_);
  Duration saved{};
  for (const StreamHeap& heap : streams_) {
    saved += kDriversAsyncPair * heap.allocations() +
             chunks_.quickest_growth() * excess(heap.spared_trims(), 1);
  }
  return saved;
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
    std::vector<Span> spans;
    stream.add_idle_spans(spans, true);
    std::sort(spans.begin(), spans.end(), [](Span a, Span b) { return a.start < b.start; });
    Address last_end = 0;
    for (const Span span : spans) {
      CHECK(std::exchange(last_end, span.end) <= span.start);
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
    if (Block* range = shared_.range_to_cut(size, fence_clock.last_tick())) {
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
  if (any_gives([](StreamHeap& other) { other.poll(); })) return true;
  look_at_contexts();
  return any_gives([](StreamHeap& other) { other.fence_soon(); });
}

// Moves a stream's retired ranges to the shared ones. True if there were any.
bool Arena::collect(StreamHeap& stream, Stamp until, size_t smallest) {
  return stream.with_ranges([&](FreeRanges& own) {
    mutex_.check_held();
    const std::vector<Block*> retired = own.extract(smallest, std::min(until, stream.retired()));
    for (Block* range : retired) shared_.insert(range, fence_clock.last_tick());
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

void Arena::unmap_shared(size_t wanted, Stamp until, Chunks::Fit fit) {
  until = std::min(until, skipped_waits_.completed_until());
  shared_.join(until);
  for (Block* range : shared_.list(chunks_.granule(), until)) {
    const Span whole = chunks_.chunks_within({range->address, range->end()}, wanted, fit);
    const auto is_there = [&](const Moved& moved) { return moved.now_at.overlaps(whole); };
    if (whole.size() == 0 || std::any_of(moved_.begin(), moved_.end(), is_there) ||
        chunks_.unmap(whole) != CUDA_SUCCESS)
      continue;
    shared_.cut(range, whole);
    wanted = excess(wanted, whole.size());
  }
}

}  // namespace gpumem
