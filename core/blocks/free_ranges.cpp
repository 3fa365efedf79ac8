#include "core/blocks/free_ranges.h"

#include <algorithm>

namespace gpumem {
namespace {

constexpr int kFew = 8;

bool may_coalesce(const Block* neighbour, Stamp old_before) {
  return neighbour != nullptr &&
         (neighbour->size < FreeRanges::kLargeRange || neighbour->stamp >= old_before);
}

void absorb(Block* range, const Block* neighbour) {
  range->address = std::min<Address>(range->address, neighbour->address);
  range->size += neighbour->size;
  range->stamp = std::max<Stamp>(range->stamp, neighbour->stamp);
}

}  // namespace

// Changes only the edges that have to change: each costs a search.
void FreeRanges::insert(Block* range, Stamp old_before) {
  oldest_ = std::min<Stamp>(oldest_, range->stamp);
  Block* before = ending_at(range->address);
  Block* after = starting_at(range->end());
  const bool joins_before = may_coalesce(before, old_before);
  const bool joins_after = may_coalesce(after, old_before);
  if (!joins_before && !joins_after) return link(range);

  bytes_ += range->size;
  Block* joined = joins_before ? before : after;
  bins_.remove(joined);
  if (joins_before) edges_.erase(end_key(range->address));
  if (joins_after) edges_.erase(range->end());
  if (joins_before && joins_after) {
    bins_.remove(after);
    absorb(joined, after);
    spare_.put(after);
  }
  absorb(joined, range);
  spare_.put(range);
  edges_[joins_before ? end_key(joined->end()) : joined->address.get()] = joined;
  bins_.insert(joined);
}

void FreeRanges::insert(Span span, Stamp stamp, Stamp old_before) {
  Block* range = spare_.take();
  range->address = span.start;
  range->size = span.size();
  range->stamp = stamp;
  insert(range, old_before);
}

Block* FreeRanges::range_to_cut(size_t size, Stamp old_before) {
  Block* range = bins_.find(size);
  if (range == nullptr || range->size < kLargeRange || range->size == size) return range;
  if (range->stamp < old_before) old_before = 0;
  for (;;) {
    Block* neighbour = ending_at(range->address);
    if (!may_coalesce(neighbour, old_before)) neighbour = starting_at(range->end());
    if (!may_coalesce(neighbour, old_before)) return range;
    merge(range, neighbour);
  }
}

Block* FreeRanges::take(size_t size, Stamp old_before) {
  Block* range = range_to_cut(size, old_before);
  if (range == nullptr) return nullptr;
  if (range->size == size) {
    remove(range);
    return range;
  }
  Block* front = spare_.take();
  front->address = range->address.get();
  front->size = size;
  front->stamp = range->stamp.get();

  bins_.remove(range);
  edges_.erase(range->address);
  range->address += size;
  range->size -= size;
  edges_.emplace(range->address.get(), range);
  bins_.insert(range);
  bytes_ -= size;
  return front;
}

void FreeRanges::remove(Block* range) {
  bins_.remove(range);
  edges_.erase(range->address);
  edges_.erase(end_key(range->end()));
  bytes_ -= range->size;
}

void FreeRanges::cut(Block* range, Span part) {
  remove(range);
  for (const Span rest : {Span{range->address, part.start}, Span{part.end, range->end()}}) {
    if (rest.size() == 0) continue;
    Block* piece = spare_.take();
    piece->address = rest.start;
    piece->size = rest.size();
    piece->stamp = range->stamp.get();
    link(piece);
  }
  spare_.put(range);
}

void FreeRanges::join(Stamp until) {
  std::vector<Address> seams;
  for (const Block* range : list(0, until)) {
    const Block* next = starting_at(range->end());
    if (next != nullptr && next->stamp <= until) seams.push_back(range->end());
  }
  for (const Address seam : seams) merge(ending_at(seam), starting_at(seam));
}

std::vector<Block*> FreeRanges::list(size_t size, Stamp until) const {
  std::vector<Block*> ranges;
  bins_.any_from(size, [&](Block* range) {
    if (range->stamp <= until) ranges.push_back(range);
    return false;
  });
  return ranges;
}

std::vector<Block*> FreeRanges::extract(size_t size, Stamp until) {
  if (oldest_ > until) return {};
  std::vector<Block*> ranges = list(size, until);
  for (Block* range : ranges) remove(range);
  if (size == 0 && until != kEndOfTime) oldest_ = until + 1;
  return ranges;
}

void FreeRanges::add_largest(std::vector<Span>& spans) const {
  int smaller = 0;
  bins_.any_from_top([&](const Block* range) {
    spans.push_back({range->address, range->end()});
    return range->size < 2 * kLargeRange && ++smaller == kFew;
  });
}

void FreeRanges::check_invariants() const {
  CHECK(bins_.check_invariants() == bytes_);
  std::vector<Block*> ranges = list(0, kEndOfTime);
  CHECK(edges_.size() == 2 * ranges.size());
  std::sort(ranges.begin(), ranges.end(), [](auto a, auto b) { return a->address < b->address; });
  Address last_end = 0;
  for (const Block* range : ranges) {
    CHECK(range->size > 0 && range->size % kAlignment == 0 && range->address >= last_end);
    CHECK(range->stamp >= oldest_);
    CHECK(starting_at(range->address) == range && ending_at(range->end()) == range);
    last_end = range->end();
  }
}

void FreeRanges::merge(Block* range, Block* neighbour) {
  remove(range);
  remove(neighbour);
  absorb(range, neighbour);
  spare_.put(neighbour);
  link(range);
}

void FreeRanges::link(Block* range) {
  edges_.emplace(range->address.get(), range);
  edges_.emplace(end_key(range->end()), range);
  bins_.insert(range);
  bytes_ += range->size;
}

}  // namespace gpumem
