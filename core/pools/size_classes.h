// The sizes of whole driver allocations.
#pragma once

#include <bit>

#include "core/base/units.h"
#include "core/blocks/block.h"

namespace gpumem {

// The driver packs small allocations into pages, and gives larger ones pages of their own.
inline constexpr size_t kDriverPage = 2 * kMiB;
inline constexpr size_t kLargestPacked = kMiB;

// What the driver takes for a request.
constexpr size_t footprint(size_t bytes) {
  return round_up(bytes, bytes > kLargestPacked ? kDriverPage : kAlignment);
}

// Eight sizes for each doubling, so that a block fits later requests that are a little larger.
constexpr size_t size_class(size_t bytes) {
  return round_up(footprint(bytes), std::bit_floor(footprint(bytes)) / 8);
}

}  // namespace gpumem
