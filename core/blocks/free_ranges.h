// Free address ranges that split and coalesce in constant time.
#pragma once

#include <vector>

#include "core/base/units.h"
#include "core/blocks/address_map.h"
#include "core/blocks/block_records.h"
#include "core/blocks/size_bins.h"

namespace gpumem {

struct Span {
  Address start = 0;
  Address end = 0;
  size_t size() const { return end - start; }
  bool overlaps(Span other) const { return start < other.end && other.start < end; }
};

// Neighbours are found by their edges, not by links, so a range can move from one set to another
// and a live block belongs to none. Coalesced ranges take the later stamp. Only bytes() is
// thread-safe. Invariant: the ranges do not overlap, each is under both its edges, and bytes_ is
// their sum.
class FreeRanges {
 public:
  // A range this large is not coalesced with a much younger one, which would make it young again:
  // a loop over one small block would then keep gigabytes from ever counting as unused.
  static constexpr size_t kLargeRange = 16 * kMiB;

  FreeRanges() { edges_.max_load_factor(0.25F); }  // Most searches miss, and should end at once.

  // Takes over the record. Large neighbours with a stamp below `old_before` stay apart.
  void insert(Block* range, Stamp old_before = 0);
  void insert(Span span, Stamp stamp, Stamp old_before = 0);

  // A range to cut `size` bytes from, or null. A large one that does not fit exactly is first
  // joined with its neighbours, or each might be left with a useless end; but not a young one with
  // old ones.
  Block* range_to_cut(size_t size, Stamp old_before);

  // Cuts the bytes from the front of that range.
  Block* take(size_t size, Stamp old_before = 0);

  // Removes a whole range; the caller gets the record.
  void remove(Block* range);

  // Removes part of a range.
  void cut(Block* range, Span part);

  // Coalesces neighbours that were kept apart, where neither has a stamp above `until`.
  void join(Stamp until);

  Block* good_fit(size_t size) const { return bins_.find(size); }
  Block* starting_at(Address address) const { return find_in(edges_, address); }
  Block* ending_at(Address address) const { return find_in(edges_, end_key(address)); }

  // The ranges of about `size` and more with a stamp up to `until`, smaller ones first.
  std::vector<Block*> list(size_t size, Stamp until) const;

  // Removes the same; the caller gets the records. A search that is repeated in vain costs nothing.
  std::vector<Block*> extract(size_t size, Stamp until);

  // Adds every large range to `spans`, and a few of the next largest.
  void add_largest(std::vector<Span>& spans) const;

  const SizeBins& bins() const { return bins_; }

  size_t bytes() const { return bytes_; }
  void check_invariants() const;

 private:
  static Address end_key(Address address) { return address | 1; }
  void merge(Block* range, Block* neighbour);
  void link(Block* range);

  SizeBins bins_;
  AddressMap edges_;
  SpareRecords spare_;
  Relaxed<size_t> bytes_;
  Stamp oldest_ = kEndOfTime;  // No range has a lower stamp.
};

}  // namespace gpumem
