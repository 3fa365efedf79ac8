// Keeps a cache's small idle blocks from spreading live ones over more pages than the driver would.
#pragma once

#include "core/pools/caches/cache_census.h"
#include "core/pools/pool.h"

namespace gpumem {

// The driver puts a new small block in the smallest gap that fits, and sees no gap where an idle
// block lies. A hit takes a block wherever it is. Either way, there could in time be one live block
// in each page, and no page could go back. So when the census shows that beginning, misses give the
// small idle blocks back, and until they are gone no hit takes a page that is wholly idle.
//
// Invariant: while `portion_` is above 0, such a clearing is under way. The cache's lock guards it.
class PackingGuard {
 public:
  explicit PackingGuard(const CacheCensus& census) : census_(census) {}

  bool strands_too_much() const { return census_.stranded() > kMostStranded; }

  // Whether a small request may get a larger block, beside `padded` others that did. A few more
  // bytes can keep a neighbour out of the page, so each such block may cost a page.
  bool may_pad(size_t padded) const { return census_.pages() <= kFewPages || padded < kMostPadded; }

  // For a hit in a page that has only idle blocks.
  bool may_open_page() {
    if (is_scattering()) return false;
    has_opened_page_ = true;
    return true;
  }

  // On a card, the last few MiB can stay: they are most of the blocks, and too few to strand.
  bool is_clear(bool on_card) const {
    if (!on_card) return census_.small_idle() == 0;
    return census_.small_idle() <= kMostStranded / 2 &&
           census_.sparse_pages() <= kMostSparsePages / 4;
  }

  Pool::Clearing clearing_for_miss() {
    if (!is_scattering() && census_.stranded() <= kMostStranded * 3 / 2)
      return strands_too_much() ? Pool::Clearing::kIfIdle : Pool::Clearing::kNone;
    portion_ = std::max(portion_, census_.small_idle_blocks() / kPortions + 1);
    return census_.small_idle_blocks() > down_to_ ? Pool::Clearing::kMore : Pool::Clearing::kSlice;
  }

  // A slice for each miss is enough, unless misses keep taking pages that had no live block.
  void note_miss(bool took_page, bool on_card) {
    if (std::exchange(has_opened_page_, false) && census_.stranded() > 0) ++strays_;
    if (census_.idle_pages() <= kFewPages - kMostStrays) strays_ = 0;
    if (is_clear(on_card)) portion_ = strays_ = 0;
    down_to_ = portion_ > 0 && took_page ? excess(census_.small_idle_blocks(), portion_) : SIZE_MAX;
  }

 private:
  static constexpr size_t kFewPages = 32;  // However they are packed, no more can be lost.
  static constexpr size_t kMostStranded = 16 * kMiB;
  static constexpr size_t kMostSparsePages = 16;
  static constexpr size_t kMostStrays = 8;
  static constexpr size_t kMostPadded = 12;
  static constexpr size_t kPortions = 8;  // So a clearing lets about as many more pages be taken.

  bool is_scattering() const {
    return portion_ > 0 || census_.stranded() > kMostStranded * 5 / 2 ||
           census_.sparse_pages() > kMostSparsePages || strays_ > kMostStrays;
  }

  const CacheCensus& census_;
  bool has_opened_page_ = false;  // Since the last miss.
  size_t strays_ =
      0;  // Misses that the driver might have put in a page that a hit had just opened.
  size_t portion_ = 0;         // In blocks.
  size_t down_to_ = SIZE_MAX;  // How many the next miss may leave.
};

}  // namespace gpumem
