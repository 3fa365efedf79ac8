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

  // Whether a small request may get a larger block. A few more bytes can keep a neighbour out of
  // the page, so each page with such a block may cost another.
  bool may_pad() const {
    return census_.pages() <= kFewPages || census_.padded_pages() < kMostPadded;
  }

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
    return owed_ > 0 ? Pool::Clearing::kMore : Pool::Clearing::kSlice;
  }

  void note_release() {
    owed_ = excess(owed_, 1);
    has_released_ = true;
  }

  void note_miss(bool took_page, bool on_card) {
    const size_t used = census_.pages() - census_.idle_pages();
    const bool has_spread = used > std::exchange(used_pages_, used);
    if (std::exchange(has_opened_page_, false) && has_spread && census_.stranded() > 0) ++strays_;
    if (census_.idle_pages() <= kFewPages - kMostStrays) strays_ = 0;
    // Beside running work, some blocks cannot go back. Refusing hits would then only add to them.
    const bool is_futile = !std::exchange(has_released_, false) && portion_ > 0;
    if (is_futile || is_clear(on_card)) portion_ = strays_ = 0;
    // A slice for each miss is enough, unless misses keep taking pages that had no live block.
    owed_ = took_page ? portion_ : 0;
  }

 private:
  static constexpr size_t kFewPages = 32;  // 64 MiB, so within the bound however packed.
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
  bool has_opened_page_ = false;  // A hit has taken an idle page since the last miss.
  bool has_released_ = false;     // A block in the way has gone back since the last miss.
  size_t used_pages_ = 0;         // With a block in use, at the last miss.
  size_t strays_ = 0;             // Misses that the driver might have put in a page just opened.
  size_t portion_ = 0;            // The blocks to give back for each page that a miss takes.
  size_t owed_ = 0;               // The blocks that the next miss must give back.
};

}  // namespace gpumem
