#include "core/python/code.h"

#include <cstdint>
#include <cstring>

namespace gpumem {
namespace {

void append_utf8(std::string& text, uint32_t point) {
  if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF))
    return text.push_back(static_cast<char>(point));
  if ((point >= 0xD800 && point <= 0xDFFF) || point > 0x10FFFF) point = 0xFFFD;
  const int more = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>((0xFF80U >> more) | (point >> (6 * more))));
  for (int i = more - 1; i >= 0; --i)
    text.push_back(static_cast<char>(0x80 | ((point >> (6 * i)) & 0x3F)));
}

// Some instructions that are on one line.
struct LineRun {
  ptrdiff_t bytes;
  int line_change;
  bool has_line;
};

// In 3.10 an entry is two bytes.
LineRun take_pair(std::string_view& table) {
  const auto bytes = static_cast<uint8_t>(table[0]);
  const auto change = static_cast<uint8_t>(table[1]);
  table.remove_prefix(2);
  if (change == 128) return {bytes, 0, false};
  return {bytes, change < 128 ? change : change - 256, true};
}

// Later, only an entry's first byte has its top bit set. That byte has the entry's form, and its
// number of instructions less one.
LineRun take_location(std::string_view& table) {
  const auto first = static_cast<uint8_t>(table[0]);
  size_t length = 1;
  while (length < table.size() && (table[length] & 0x80) == 0) ++length;
  const int form = (first >> 3) & 15;
  LineRun run{2 * ((first & 7) + 1), form >= 10 && form <= 12 ? form - 10 : 0, form != 15};
  if (form == 13 || form == 14) {
    // Six bits at a time, with the sign in the lowest.
    uint32_t number = 0;
    for (size_t i = 1; i < length && i <= 6; ++i) {
      number |= static_cast<uint32_t>(table[i] & 0x3F) << (6 * (i - 1));
      if ((table[i] & 0x40) == 0) break;
    }
    run.line_change = static_cast<int>(number >> 1) * ((number & 1) != 0 ? -1 : 1);
  }
  table.remove_prefix(length);
  return run;
}

}  // namespace

std::string PythonString::utf8() const {
  std::string text;
  for (size_t at = 0; at + width <= bytes.size(); at += width) {
    uint32_t point = 0;
    std::memcpy(&point, bytes.data() + at, width);
    append_utf8(text, point);
  }
  return text;
}

PythonCode::Line PythonCode::line_of(ptrdiff_t instruction) const {
  const bool in_pairs = minor == 10;
  int64_t line = first_line;
  std::string_view rest = line_table;
  for (ptrdiff_t end = 0; rest.size() >= (in_pairs ? 2U : 1U);) {
    const LineRun run = in_pairs ? take_pair(rest) : take_location(rest);
    line += run.line_change;
    if ((end += run.bytes) > 2 * instruction)
      return {run.has_line ? static_cast<int>(line) : first_line, line_table.size() - rest.size()};
  }
  return {first_line, line_table.size()};
}

}  // namespace gpumem
