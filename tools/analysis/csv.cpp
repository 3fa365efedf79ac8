#include "tools/analysis/csv.h"

#include <algorithm>
#include <regex>
#include <utility>

#include "tools/analysis/source.h"

namespace gpumem {
namespace {

constexpr size_t kLongestLine = size_t{16} << 20;  // A job's other output can have long ones.

// Also quotes, and what is not ASCII: byte order marks and no-break spaces.
bool is_padding(char c) {
  return static_cast<signed char>(c) <= ' ' || c == '"' || c == '\'' || c == '=';
}

// The closing quote, or else `opening`. Two in a row stand for one, and only padding may follow it.
size_t end_of_quote(const std::string& line, size_t opening, char delimiter) {
  size_t at = line.find('"', opening + 1);
  while (at != std::string::npos && line[at + 1] == '"') at = line.find('"', at + 2);
  const bool closes =
      at != std::string::npos && (line[at + 1] == delimiter || is_padding(line[at + 1]));
  return closes ? at : opening;
}

std::string_view trimmed(std::string_view field) {
  while (!field.empty() && is_padding(field.front())) field.remove_prefix(1);
  while (!field.empty() && is_padding(field.back())) field.remove_suffix(1);
  return field;
}

}  // namespace

bool CsvReader::next_line() {
  const bool has_line = read_line();
  if (line_.find('\x1B') != std::string::npos) {
    static const std::regex terminal_code("\x1B\\[[0-9;?]{0,32}[A-Za-z]");
    line_ = std::regex_replace(line_, terminal_code, "");
  }
  return has_line;
}

bool CsvReader::read_line() {
  line_.clear();
  ++line_number_;
  for (int c = input_.sbumpc(); c != EOF; c = input_.sbumpc()) {
    if (std::exchange(after_return_, c == '\r') && c == '\n') continue;
    if (c == '\n' || c == '\r') return ended_ = true;
    if (line_.size() == kLongestLine)
      throw ReadError("line " + std::to_string(line_number_) + " is too long for a log");
    line_ += static_cast<char>(c);
  }
  ended_ = false;
  return !line_.empty();
}

const std::vector<std::string_view>& CsvReader::split(char delimiter) {
  fields_.clear();
  size_t start = 0;
  for (size_t end = 0; start <= line_.size(); start = end + 1) {
    // A quote counts only at the start of a field, and if it is closed.
    size_t from = start;
    while (from < line_.size() && line_[from] != '"' && line_[from] != delimiter &&
           is_padding(line_[from]))
      ++from;
    if (line_[from] == '"') from = end_of_quote(line_, from, delimiter);
    end = std::min(line_.find(delimiter, from), line_.size());
    fields_.push_back(trimmed(std::string_view(line_).substr(start, end - start)));
  }
  return fields_;
}

}  // namespace gpumem
