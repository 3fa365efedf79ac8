// Byte units and rounding.
#pragma once

#include <cstddef>

namespace gpumem {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;
inline constexpr size_t kTiB = 1024 * kGiB;

// The driver takes the card's memory in pages of this size.
inline constexpr size_t kDriverPage = 2 * kMiB;

constexpr size_t round_down(size_t value, size_t step) { return value / step * step; }
constexpr size_t round_up(size_t value, size_t step) { return round_down(value + step - 1, step); }

// How far `value` is above `floor`, or 0.
constexpr size_t excess(size_t value, size_t floor) { return value > floor ? value - floor : 0; }

}  // namespace gpumem
