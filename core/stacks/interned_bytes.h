// Stores each distinct string of bytes once, and numbers them from 0.
#pragma once

#include <tsl/robin_set.h>

#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "core/base/check.h"

namespace gpumem {

// Callers of add() exclude each other. Nothing ever moves, so a thread that has been given a number
// can read it, and all lower ones, with no lock.
class InternedBytes {
 public:
  static constexpr size_t kLongest = UINT16_MAX;

  InternedBytes() {
    numbers_.max_load_factor(0.8F);
    add("");
  }
  InternedBytes(const InternedBytes&) = delete;
  InternedBytes& operator=(const InternedBytes&) = delete;

  uint32_t add(std::string_view bytes) {
    CHECK(bytes.size() <= kLongest);
    if (const auto found = numbers_.find(bytes); found != numbers_.end()) return *found;
    const auto number = static_cast<uint32_t>(numbers_.size());
    const auto [row, column] = place_of(number);
    if (column == 0) rows_[row] = std::make_unique_for_overwrite<const char*[]>(kFirstRow << row);
    rows_[row][column] = store(bytes);
    numbers_.insert(number);
    return number;
  }

  std::string_view operator[](uint32_t number) const {
    const auto [row, column] = place_of(number);
    const char* stored = rows_[row][column];
    uint16_t length = 0;
    std::memcpy(&length, stored, sizeof length);
    return {stored + sizeof length, length};
  }

 private:
  // Lets the set hold numbers, and be searched by bytes.
  struct ByContents {
    const InternedBytes* table;

    std::string_view of(uint32_t number) const { return (*table)[number]; }
    static std::string_view of(std::string_view bytes) { return bytes; }
  };
  struct Hash : ByContents {
    size_t operator()(auto key) const { return std::hash<std::string_view>()(of(key)); }
  };
  struct Equal {
    using is_transparent = void;
    ByContents contents;
    bool operator()(auto a, auto b) const { return contents.of(a) == contents.of(b); }
  };

  static constexpr size_t kFirstRow = 256;  // Each further row is twice as long.
  static constexpr size_t kPageBytes = kLongest + sizeof(uint16_t);

  static std::pair<size_t, size_t> place_of(uint32_t number) {
    const size_t row = std::bit_width(number / kFirstRow + 1) - 1;
    return {row, number + kFirstRow - (kFirstRow << row)};
  }

  const char* store(std::string_view bytes) {
    const auto length = static_cast<uint16_t>(bytes.size());
    if (used_ + sizeof length + length > kPageBytes) {
      pages_.push_back(std::make_unique_for_overwrite<char[]>(kPageBytes));
      used_ = 0;
    }
    char* stored = pages_.back().get() + used_;
    std::memcpy(stored, &length, sizeof length);
    used_ += sizeof length + bytes.copy(stored + sizeof length, length);
    return stored;
  }

  std::array<std::unique_ptr<const char*[]>, 25> rows_;
  std::vector<std::unique_ptr<char[]>> pages_;
  size_t used_ = kPageBytes;
  tsl::robin_set<uint32_t, Hash, Equal> numbers_{0, Hash{{this}}, Equal{{this}}};
};

}  // namespace gpumem
