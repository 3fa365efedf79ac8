#include "core/pools/arena/stream_heap.h"

#include <algorithm>

namespace gpumem {
namespace {

constexpr size_t kMostFences = 8;
constexpr size_t kFirstFrees = 64;
// While no work is queued, a fence is most of a free's cost, and this share of the card may lack
// one.
constexpr size_t kUnusedShare = 256;
constexpr size_t kLeastRefill = 8 * kKiB;
constexpr size_t kMostRefill = 8 * kMiB;

}  // namespace

StreamHeap::StreamHeap(Account& memory, BlockTable& blocks, ContextFences* owner)
    : Pool({.backing = Backing::kMapping, .stream_ordered = owner != nullptr}, memory, blocks,
           owner) {
  if (owner != nullptr) timeline_.emplace(owner->source(), kMostFences);
}

Block* StreamHeap::reuse(const Request& request) {
  const Lock lock(lock_);
  Block* block = take_locked(round_up(request.bytes, kAlignment));
  if (block != nullptr) unfenced_ = excess(unfenced_, block->size);
  return block;
}

void StreamHeap::add_idle_spans(std::vector<Span>& spans, bool all) {
  const Lock lock(lock_);
  const auto add = [&](const Block* block) {
    if (block != nullptr) spans.push_back({block->address, block->end()});
    return false;
  };
  all ? void(ranges_.bins().any_from(0, add)) : ranges_.add_largest(spans);
  for (const Block* block : last_freed_) add(block);
}

void StreamHeap::mark_point(std::vector<Point>& points) {
  const Lock lock(lock_);
  drop_spent_points();
  points = followed_;
  if (idle_bytes() > 0 && !all_retired()) points.push_back({this, fence_clock.advance()});
}

void StreamHeap::follow(const std::vector<Point>& points) {
  const Lock lock(lock_);
  for (const Point& point : points) {
    // A context's fences are not known to cover a stream's wait for another context.
    if (point.heap == this || point.heap->context != context) continue;
    const auto known = std::find_if(followed_.begin(), followed_.end(),
                                    [&](const Point& each) { return each.heap == point.heap; });
    if (known == followed_.end())
      followed_.push_back(point);
    else
      known->stamp = std::max(known->stamp, point.stamp);
  }
}

std::vector<StreamHeap::Point> StreamHeap::followed() {
  const Lock lock(lock_);
  drop_spent_points();
  return followed_;
}

void StreamHeap::start_afresh() {
  const Lock lock(lock_);
  ordered = 0;
  followed_.clear();
}

void StreamHeap::drop_spent_points() {
  std::erase_if(followed_, [](const Point& each) {
    return each.heap->idle_bytes() == 0 || each.heap->retired() >= each.stamp;
  });
}

void StreamHeap::check_invariants() {
  const Lock lock(lock_);
  ranges_.check_invariants();
  size_t bytes = 0;
  for (const Block* block : last_freed_) {
    if (block == nullptr) continue;
    CHECK(block->state == Block::State::kIdle && last_freed_[slot_of(block->size)] == block);
    CHECK(table.visit(block->address, [&](const Block& entry) { CHECK(&entry == block); }));
    bytes += block->size;
  }
  CHECK(bytes == last_freed_bytes_);
}

void StreamHeap::free(Block* block, CUstream stream) {
  FollowUp follow_up;
  {
    const Lock lock(lock_);
    follow_up = free_locked(block);
  }
  finish_free(follow_up, stream);
}

void StreamHeap::put(Block* block) {
  const Lock lock(lock_);
  put_locked(block, fence_clock.read());
}

void StreamHeap::put_unused(Block* block) {
  const Lock lock(lock_);
  put_locked(block, std::max(last_free(), std::min(retired(), fence_clock.read())));
}

void StreamHeap::adopt(Block* range) {
  const Lock lock(lock_);
  last_free_ = fence_clock.read();
  range->stamp = last_free_.get();  // Only a later fence on this stream covers it.
  unfenced_ += range->size;
  ranges_.insert(range);
}

CUresult StreamHeap::record_fence(CUstream stream, Stamp& stamp) {
  return add_fence({[&](CUevent event) { return driver.cuEventRecord(event, stream); }}, stamp);
}

CUresult StreamHeap::follow_implicit_order(CUstream stream) {
  Stamp stamp = 0;
  // The event comes after the earlier work. Its own stream does only if it waits for the event.
  const auto record_and_wait = [&](CUevent event) {
    GPUMEM_TRY(driver.cuEventRecord(event, stream));
    return driver.cuStreamWaitEvent(stream, event, 0);
  };
  return add_fence({record_and_wait, 2}, stamp);
}

CUresult StreamHeap::add_fence(Timeline::Record record, Stamp& stamp) {
  // The program is using this stream, so a call that may end its context probably will not.
  CUresult result = CUDA_SUCCESS;
  for (Backoff backoff;
       (result = timeline_->record(Timeline::Use::kPolled, record, stamp)) == kRefused;
       backoff.pause()) {
    if (context->handle() == nullptr) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  }
  GPUMEM_TRY(result);
  // Blocks outside this heap may be pending on the fence. Until it completes, no later stream may
  // take the timeline over, or that stream's progress would retire them.
  const Lock lock(lock_);
  last_free_ = std::max(last_free_.get(), stamp);
  last_fence_ = stamp;
  return CUDA_SUCCESS;
}

void StreamHeap::fence_soon() {
  const Lock lock(lock_);
  budget_ = std::min(budget_, kLeastBudget);
}

void StreamHeap::fence_first_frees() {
  const Lock lock(lock_);
  budget_ = 0;
  fence_each_until_ = frees_ + kFirstFrees;
}

// True if this free is to record a fence. Fences that nobody asks about become rare.
bool StreamHeap::spend_budget() {
  const uint64_t launches = context->launches();
  const bool only_reusing = launches == launches_at_fence_ && allocations_ > allocations_at_fence_;
  if (only_reusing && budget_ == kMostBudget && unfenced_ <= account.total / kUnusedShare)
    return false;
  launches_at_fence_ = launches;
  allocations_at_fence_ = allocations_;
  unfenced_ = 0;
  budget_ = frees_ < fence_each_until_ ? 0 : std::clamp(2 * budget_, kLeastBudget, kMostBudget);
  return true;
}

size_t StreamHeap::next_refill(size_t size) {
  lock_.check_held();
  refill_ = std::clamp(2 * refill_, kLeastRefill, kMostRefill);
  return std::max(size, round_down(refill_, size));
}

Stamp StreamHeap::retired() const {
  return context == nullptr ? kEndOfTime : std::max(timeline_->retired(), context->retired());
}

Block* StreamHeap::claim(Address address) {
  return table.claim(address, [&](const Block& block) { return is_ours(block); }).block;
}

Block* StreamHeap::carve(size_t size) {
  Block* block = ranges_.take(size, fence_clock.last_tick());
  if (block != nullptr) enter(block);
  return block;
}

void StreamHeap::dissolve(Block* block) {
  table.erase(block);
  // A large range that others can have sooner stays apart, as it would take on this block's stamp.
  const Stamp covered = context == nullptr ? 0 : std::max(last_fence_, retired());
  ranges_.insert(block,
                 std::max(fence_clock.last_tick(), std::min<Stamp>(covered, block->stamp - 1) + 1));
}

void StreamHeap::finish_free(FollowUp follow_up, CUstream stream) {
  if (follow_up.list_slack) account.usage.list(&slack_);
  // If this fails, a later fence or an idle context retires these frees.
  Stamp stamp = 0;
  if (follow_up.record_fence) record_fence(stream, stamp);
}

void StreamHeap::flush() {
  if (last_freed_bytes_ == 0) return;
  for (Block*& slot : last_freed_) {
    if (slot != nullptr) dissolve(std::exchange(slot, nullptr));
  }
  last_freed_bytes_ = 0;
}

}  // namespace gpumem
