// Rows of a table of short ASCII values, as programs, spreadsheets and Windows save it.
#pragma once

#include <istream>
#include <string>
#include <string_view>
#include <vector>

namespace gpumem {

// Takes any line ending, and quoted or padded fields. It drops a terminal's colour and cursor
// codes.
class CsvReader {
 public:
  explicit CsvReader(std::istream& input) : input_(*input.rdbuf()) {}

  // False at the end. Throws a ReadError for a line of absurd length.
  bool next_line();
  const std::vector<std::string_view>& split(char delimiter);

  uint64_t line_number() const { return line_number_; }
  bool is_text() const { return line_.find('\0') == std::string::npos; }
  bool line_was_ended() const { return ended_; }

 private:
  bool read_line();

  std::streambuf& input_;
  bool after_return_ = false;
  bool ended_ = false;
  uint64_t line_number_ = 0;
  std::string line_;
  std::vector<std::string_view> fields_;
};

}  // namespace gpumem
