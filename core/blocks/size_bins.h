// Idle blocks by size, with a good fit in constant time: a two-level segregated fit.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/blocks/block_list.h"

namespace gpumem {

// Each doubling of size has 16 bins, each newest first. Not thread-safe.
// Invariant: each block is idle and in the bin for its size, and the bitmaps say which bins hold
// any.
class SizeBins {
 public:
  // Sizes are multiples of kAlignment below this.
  static constexpr size_t kSizeLimit = size_t{1} << 44;

  void insert(Block* block) {
    const unsigned bin = bin_of(block->size);
    bins_[bin].push_front(block);
    words_[bin / 64] |= bit(bin % 64);
    summary_ |= bit(bin / 64);
  }

  void remove(Block* block) {
    const unsigned bin = bin_of(block->size);
    bins_[bin].remove(block);
    if (!bins_[bin].empty()) return;
    words_[bin / 64] &= ~bit(bin % 64);
    if (words_[bin / 64] == 0) summary_ &= ~bit(bin / 64);
  }

  // A block of at least `size`, from the smallest bin that is quickly seen to have one.
  Block* find(size_t size) const {
    const unsigned bin = bin_of(size);
    Block* block = bins_[bin].front();
    for (int tries = 0; block != nullptr && tries < kTriesInOwnBin; ++tries) {
      if (block->size >= size) return block;
      block = bins_[bin].after(block);
    }
    const unsigned larger = first_from(bin + 1);
    return larger < kBins ? bins_[larger].front() : nullptr;
  }

  // The smallest that is large enough among the newest in the bin for `size`, or null.
  Block* find_closest(size_t size) const {
    const BlockList& bin = bins_[bin_of(size)];
    Block* best = nullptr;
    Block* block = bin.front();
    for (int tries = 0; block != nullptr && tries < kTriesForClosest;
         ++tries, block = bin.after(block)) {
      if (block->size >= size && (best == nullptr || block->size < best->size)) best = block;
    }
    return best;
  }

  // The oldest in the highest bin that is not above the one for `size`, or null.
  Block* largest_up_to(size_t size) const {
    const unsigned bin = bin_of(size);
    uint64_t candidates = words_[bin / 64] & (bit(bin % 64) * 2 - 1);
    for (unsigned word = bin / 64;; candidates = words_[--word]) {
      if (candidates != 0) return bins_[word * 64 + std::bit_width(candidates) - 1].back();
      if (word == 0) return nullptr;
    }
  }

  // Visits, smaller bins first, until `visit` returns true. Some below `size` may be visited too.
  // `visit` must not change the bins unless it ends the walk.
  template <typename Visit>
  bool any_from(size_t size, Visit visit) const {
    for (unsigned bin = first_from(bin_of(size)); bin < kBins; bin = first_from(bin + 1)) {
      for (Block* block = bins_[bin].front(); block != nullptr; block = bins_[bin].after(block)) {
        if (visit(block)) return true;
      }
    }
    return false;
  }

  // The same from the largest bin down.
  template <typename Visit>
  void any_from_top(Visit visit) const {
    for (unsigned word = kBins / 64; word-- > 0;) {
      for (uint64_t rest = words_[word]; rest != 0; rest &= ~std::bit_floor(rest)) {
        const BlockList& bin = bins_[word * 64 + std::bit_width(rest) - 1];
        for (Block* block = bin.front(); block != nullptr; block = bin.after(block)) {
          if (visit(block)) return;
        }
      }
    }
  }

  // The block with the lowest stamp, if blocks were inserted in the order of their stamps. It looks
  // no higher than the bin for `most`.
  Block* oldest(size_t most = kSizeLimit - kAlignment) const {
    Block* found = nullptr;
    const unsigned end = std::min(bin_of(most) + 1, kBins);
    for (unsigned bin = first_from(0); bin < end; bin = first_from(bin + 1)) {
      Block* last = bins_[bin].back();
      if (found == nullptr || last->stamp < found->stamp) found = last;
    }
    return found;
  }

  // Returns the sum of the blocks' sizes, which falls short if the bitmaps hide a bin.
  size_t check_invariants() const {
    size_t bytes = 0;
    for (unsigned bin = first_from(0); bin < kBins; bin = first_from(bin + 1)) {
      CHECK(!bins_[bin].empty());
      for (Block* block = bins_[bin].front(); block != nullptr; block = bins_[bin].after(block)) {
        CHECK(block->state == Block::State::kIdle && bin_of(block->size) == bin);
        CHECK(block->next->previous == block);
        bytes += block->size;
      }
    }
    return bytes;
  }

  static constexpr unsigned kBins = 512;

  static unsigned bin_of(size_t size) {
    const size_t units = size / kAlignment;
    const unsigned shift = std::bit_width(units | 16) - 5;
    return shift * 16 + static_cast<unsigned>(units >> shift);
  }

 private:
  static constexpr int kTriesInOwnBin = 4;
  static constexpr int kTriesForClosest = 64;

  static constexpr uint64_t bit(unsigned index) { return uint64_t{1} << index; }

  // The first bin from `bin` on that holds anything, or kBins.
  unsigned first_from(unsigned bin) const {
    const uint64_t here = words_[bin / 64] >> (bin % 64);
    if (here != 0) return bin + std::countr_zero(here);
    const uint64_t later = summary_ & ~(bit(bin / 64 + 1) - 1);
    if (later == 0) return kBins;
    const unsigned word = std::countr_zero(later);
    return word * 64 + std::countr_zero(words_[word]);
  }

  uint64_t summary_ = 0;
  std::array<uint64_t, kBins / 64 + 1> words_{};  // The last stays 0, for first_from(kBins).
  std::array<BlockList, kBins> bins_{};
};

}  // namespace gpumem
