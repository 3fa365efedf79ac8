// The sizes of whole driver allocations.
#pragma once

#include <algorithm>
#include <bit>

#include "core/base/units.h"
#include "core/blocks/block.h"

namespace gpumem {

// The driver packs allocations up to this size into pages, and gives others pages of their own.
inline constexpr size_t kLargestPacked = kDriverPage - kAlignment;

// What the driver takes for a request.
constexpr size_t footprint(size_t bytes, size_t large_rounding = kDriverPage) {
  return round_up(bytes, bytes > kLargestPacked ? large_rounding : kAlignment);
}

// The part of the card that a block takes among others of its size, since a page holds whole ones.
constexpr size_t page_share(size_t size) {
  return size > kLargestPacked ? size : kDriverPage / (kDriverPage / size);
}

// What a block of `size` takes beyond one of the request's footprint, `exact`.
constexpr size_t waste_of(size_t size, size_t exact) {
  return size == exact ? 0 : std::max(size - exact, page_share(size) - page_share(exact));
}

// Eight sizes for each doubling, so that a block fits later requests that are a little larger.
// As many still fit in a page as would of the size that was asked for.
constexpr size_t size_class(size_t bytes) {
  const size_t exact = footprint(bytes);
  const size_t rounded = round_up(exact, std::bit_floor(exact) / 8);
  return exact > kLargestPacked ? rounded
                                : std::min(rounded, round_down(page_share(exact), kAlignment));
}

}  // namespace gpumem
