// Numbers in as few bytes as they need: unsigned LEB128.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace gpumem {

inline constexpr size_t kLongestVarint = 10;

inline char* write_varint(char* out, uint64_t number) {
  for (; number >= 0x80; number >>= 7) *out++ = static_cast<char>(number | 0x80);
  *out++ = static_cast<char>(number);
  return out;
}

inline void append_varint(std::string& bytes, uint64_t number) {
  std::array<char, kLongestVarint> written{};
  bytes.append(written.data(), write_varint(written.data(), number) - written.data());
}

// Takes a number off the front. Only for bytes that this process wrote: it checks nothing.
inline uint64_t take_varint(std::string_view& bytes) {
  uint64_t number = 0;
  for (unsigned shift = 0;; shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    number |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return number;
  }
}

}  // namespace gpumem
