// RMM's CSV log: Thread,Time,Action,Pointer,Size,Stream
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/base/text.h"
#include "tools/analysis/csv.h"
#include "tools/analysis/source.h"

namespace gpumem {
namespace {

using Text = std::string_view;

enum Column { kThread, kTime, kAction, kPointer, kSize, kStream };
constexpr std::array<Text, 6> kColumnNames{"thread", "time", "action", "pointer", "size", "stream"};
constexpr uint64_t kLinesBeforeLog = 100'000;
constexpr int64_t kSecond = 1'000'000'000;
constexpr int64_t kHour = 3600 * kSecond;

template <typename Number, typename... Base>
std::optional<Number> whole_of(Text text, Base... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

// Also "1,024", "1.048.576", "1 024" and "1024.00". Not "1.07E+09", whose digits are lost,
// but "1.024E+03".
std::optional<uint64_t> count_of(Text text) {
  if (const auto plain = whole_of<uint64_t>(text)) return plain;
  if (const size_t e = lower_case(text).find("e+"); e != Text::npos) {
    const bool whole = e > 2 && !std::isdigit(static_cast<unsigned char>(text[1])) &&
                       whole_of<size_t>(text.substr(e + 2)) == e - 2;
    return whole ? whole_of<uint64_t>(text[0] + std::string(text.substr(2, e - 2))) : std::nullopt;
  }
  const size_t point = text.find_last_of(".,");
  if (point != Text::npos && text.size() - point != 4 &&
      text.find_first_not_of('0', point + 1) == Text::npos) {
    text = text.substr(0, point);
  }
  std::string digits;
  size_t group = 0;
  for (const char c : text) {
    const bool separator = Text(".,' _").find(c) != Text::npos || static_cast<signed char>(c) < 0;
    if (separator && group != 0 && (group > 3 || (group < 3 && digits.size() > group)))
      return std::nullopt;
    group = separator ? 0 : group + 1;
    if (!separator) digits += c;
  }
  return group == 3 || group == digits.size() ? whole_of<uint64_t>(digits) : std::nullopt;
}

std::optional<uint64_t> handle_of(Text text) {
  if (text.starts_with("0x") || text.starts_with("0X"))
    return whole_of<uint64_t>(text.substr(2), 16);
  if (count_of(text) == 0 || lower_case(text) == "(nil)") return 0;
  return whole_of<uint64_t>(text, 16);
}

// A launcher or a progress bar may have put something before it on the line.
Text without_prefix(Text text) { return text.substr(text.find_last_of(" :]>") + 1); }

std::optional<uint64_t> thread_of(Text text) {
  const std::optional<uint64_t> whole = count_of(text);
  return whole ? whole : count_of(without_prefix(text));
}

struct TimeOfDay {
  int64_t nanoseconds;
  int64_t wraps_at;
};

// "14:03:07.123456", "2:03:07 PM", with a date before it, "03:07.1" as Excel leaves it, or
// "14:03:07:123456" as older versions of RMM write it.
std::optional<TimeOfDay> time_of(Text text) {
  const std::string suffix = lower_case(text.substr(std::max<size_t>(text.size(), 2) - 2));
  const bool twelve_hours = suffix == "am" || suffix == "pm";
  if (twelve_hours) text = text.substr(0, text.find_last_of("0123456789") + 1);
  text.remove_prefix(text.find_last_of(" T") + 1);
  std::string with_point;
  if (std::count(text.begin(), text.end(), ':') == 3)
    text = (with_point = text).replace(text.rfind(':'), 1, ".");
  const size_t first = text.find(':');
  const size_t last = text.rfind(':');
  if (first == Text::npos) return std::nullopt;
  std::string seconds_text(text.substr(last + 1));
  std::replace(seconds_text.begin(), seconds_text.end(), ',', '.');
  auto seconds = whole_of<double>(seconds_text);
  auto hours = whole_of<uint8_t>(text.substr(0, first));
  auto minutes = whole_of<uint8_t>(text.substr(first + 1, last - first - 1));
  const bool no_hours = first == last && seconds_text.find('.') != std::string::npos;
  if (no_hours) minutes = std::exchange(hours, 0);
  if (first == last && !no_hours) seconds = 0;
  if (!hours || !minutes || !seconds || *hours > 24 || *minutes > 60 ||
      !(*seconds >= 0 && *seconds < 62))
    return std::nullopt;
  const int hour = twelve_hours ? *hours % 12 + (suffix == "pm" ? 12 : 0) : *hours;
  return TimeOfDay{hour * kHour + *minutes * 60 * kSecond + std::llround(*seconds * 1e9),
                   no_hours ? kHour : 24 * kHour};
}

class RmmReader : public Source {
 public:
  explicit RmmReader(std::istream& input) : csv_(input) {
    devices[0].name = "not named in the log";
    for (; csv_.next_line() && csv_.line_number() <= kLinesBeforeLog && csv_.is_text();
         ++passed_over_) {
      for (const char delimiter : {',', ';', '\t', '|'}) {
        if (take_header(csv_.split(delimiter_ = delimiter))) return;
      }
      delimiter_ = ',';
      has_line_ = likeness_to_row(split_row()) == 4;
      if (has_line_) return;
    }
    throw ReadError(
        "it is not a trace, a JSON report or a PyTorch snapshot, and its first 100,000 lines have "
        "neither a row of an RMM log nor the header Thread,Time,Action,Pointer,Size,Stream");
  }

  bool read_next(Event& event) override {
    while (std::exchange(has_line_, false) || csv_.next_line()) {
      const std::vector<Text>& row = split_row();
      if (std::all_of(row.begin(), row.end(), [](Text field) { return field.empty(); })) continue;
      if (!kind_of(cell(row, kAction)) && take_header(row)) continue;  // Logs that were joined.
      // What is left of a row that was cut may be only its thread.
      const bool may_be_cut = !csv_.line_was_ended() && count_of(cell(row, kThread));
      if (!kind_of(cell(row, kAction)) && likeness_to_row(row) < 2 && !may_be_cut) {
        ++passed_over_;
        continue;
      }
      try {
        event = read_row(row);
        return true;
      } catch (const ReadError& error) {
        if (csv_.line_was_ended()) throw;
        notes.push_back(fmt::format("The log is cut: {}.", error.what()));
        is_cut = true;
      }
    }
    if (passed_over_ > 0) {
      notes.push_back("Lines that are no part of the RMM log were passed over: " +
                      readable_count(std::exchange(passed_over_, 0)) + ".");
    }
    return false;
  }

 private:
  // What comes before a row on its line may have delimiters too, and so may have come before the
  // header. Sets `shift_` to where the fields look most like a row's.
  const std::vector<Text>& split_row() {
    const std::vector<Text>& row = csv_.split(delimiter_);
    shift_ = 0;
    if (kind_of(cell(row, kAction))) return row;
    ptrdiff_t best = 0;
    int most = 2;
    const auto first = static_cast<ptrdiff_t>(std::ranges::min(columns_));
    for (shift_ = -first; shift_ < std::ssize(row); ++shift_) {
      const bool has_room = index_of(kStream) < row.size() || cell(row, kPointer).starts_with("0x");
      if (const int likeness = likeness_to_row(row); has_room && likeness > most)
        most = likeness, best = shift_;
    }
    shift_ = best;
    return row;
  }

  size_t index_of(Column column) const { return columns_[column] + shift_; }
  Text cell(const std::vector<Text>& row, Column column) const {
    return index_of(column) < row.size() ? row[index_of(column)] : "";
  }

  // How many of four fields are as a row's are. A job's other output has one at most.
  int likeness_to_row(const std::vector<Text>& row) const {
    return int{thread_of(cell(row, kThread)).has_value()} +
           int{time_of(cell(row, kTime)).has_value()} +
           int{kind_of(cell(row, kAction)).has_value()} +
           int{cell(row, kPointer).starts_with("0x")};
  }

  bool take_header(const std::vector<Text>& row) {
    std::array<size_t, kColumnNames.size()> found{};
    for (size_t column = 0; column < found.size(); ++column) {
      found[column] =
          std::find_if(
              row.begin(), row.end(),
              [&](Text name) { return lower_case(without_prefix(name)) == kColumnNames[column]; }) -
          row.begin();
      if (found[column] == row.size()) return false;
    }
    columns_ = found;
    return true;
  }

  template <typename Parse>
  auto field(const std::vector<Text>& row, Column column, Parse parse) const {
    if (index_of(column) >= row.size()) {
      throw ReadError(fmt::format("line {} has no {}", csv_.line_number(), kColumnNames[column]));
    }
    const Text text = cell(row, column);
    if (const auto value = parse(text)) return *value;
    const bool rounded = text.find("E+") != Text::npos || text.find("e+") != Text::npos;
    throw ReadError(
        fmt::format("line {}: \"{}\" is no {}{}", csv_.line_number(),
                    printable(std::string(text.substr(0, 40))), kColumnNames[column],
                    rounded ? ". A spreadsheet has rounded it: use the original log" : ""));
  }

  static std::optional<Record> kind_of(Text text) {
    const std::string action = lower_case(text);
    if (action == "allocate") return Record::kAllocate;
    if (action == "free") return Record::kFree;
    return action == "allocate failure" ? std::optional(Record::kFailure) : std::nullopt;
  }

  Event read_row(const std::vector<Text>& row) {
    Event event;
    event.kind = field(row, kAction, kind_of);
    event.call = event.kind == Record::kFree ? Call::kFreeAsync : Call::kMallocAsync;
    event.thread = field(row, kThread, [](Text text) {  // A prefix can end in anything.
      const std::optional<uint64_t> thread = thread_of(text);
      if (thread || lower_case(text).find("e+") != Text::npos) return thread;
      return count_of(text.substr(text.find_last_not_of("0123456789") + 1));
    });
    if (event.kind != Record::kFailure) event.address = field(row, kPointer, handle_of);
    event.bytes = field(row, kSize, [&](Text text) {
      const std::optional<uint64_t> bytes = count_of(text);
      return bytes > kLargestBlock && event.kind != Record::kFailure ? std::nullopt : bytes;
    });
    event.stream = std::max(field(row, kStream, handle_of), kLegacyStream);
    event.nanoseconds = advance_to(field(row, kTime, time_of));
    return event;
  }

  // Threads log a little out of order; only a jump back of over half a day is midnight.
  uint64_t advance_to(TimeOfDay time) {
    if (!clock_) {
      process.start_unix_nanoseconds = time.nanoseconds;
      clock_ = time.nanoseconds;
    }
    int64_t step = time.nanoseconds - *clock_;
    if (step < -time.wraps_at / 2) step += time.wraps_at;
    if (step > 0 && step < time.wraps_at - 60 * kSecond) {
      clock_ = time.nanoseconds;
      elapsed_ = std::min<uint64_t>(elapsed_ + step, INT64_MAX);
    }
    return elapsed_;
  }

  CsvReader csv_;
  char delimiter_ = ',';
  std::array<size_t, kColumnNames.size()> columns_{kThread,  kTime, kAction,
                                                   kPointer, kSize, kStream};
  ptrdiff_t shift_ = 0;    // How many fields further on they are in the current line.
  bool has_line_ = false;  // The first row has been read, in search of a header.
  uint64_t passed_over_ = 0;
  std::optional<int64_t> clock_;
  uint64_t elapsed_ = 0;
};

}  // namespace

std::unique_ptr<Source> read_rmm_log(std::istream& input) {
  return std::make_unique<RmmReader>(input);
}

}  // namespace gpumem
