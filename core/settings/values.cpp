#include "core/settings/values.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include "core/base/text.h"
#include "core/base/units.h"

namespace gpumem {
namespace {

struct Unit {
  std::string_view spellings;  // Separated and surrounded by '|'. The first is canonical.
  size_t factor;
};

// Smallest first.
constexpr std::array kSizeUnits{Unit{"||B|byte|bytes|", 1}, Unit{"|KiB|K|KB|Ki|", kKiB},
                                Unit{"|MiB|M|MB|Mi|", kMiB}, Unit{"|GiB|G|GB|Gi|", kGiB},
                                Unit{"|TiB|T|TB|Ti|", kTiB}};
constexpr std::array kMillisecondUnits{
    Unit{"|ms|msec|", 1}, Unit{"|s||sec|secs|second|seconds|", 1000},
    Unit{"|min|m|mins|minute|minutes|", 60'000}, Unit{"|h|hour|hours|", 3'600'000}};

// Doubles hold whole numbers up to here exactly, and no sum of a few such values overflows.
constexpr double kLargestSize = 0x1p53;
constexpr double kLargestMilliseconds = 0x1p40;

bool is_one_of(std::string_view text, std::string_view spellings) {
  return text.find('|') == std::string_view::npos &&
         lower_case(spellings).find("|" + lower_case(text) + "|") != std::string::npos;
}

// Takes a plain decimal number off the front of `text`, which keeps the unit.
std::optional<double> take_number(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end()) return std::nullopt;
  text = unwrap(text.substr(digits.size()));
  return number;
}

std::optional<size_t> parse_quantity(std::string_view text, std::span<const Unit> units,
                                     double largest) {
  const std::optional<double> number = take_number(text);
  if (!number) return std::nullopt;
  for (const Unit& unit : units) {
    if (!is_one_of(text, unit.spellings)) continue;
    const double value = *number * static_cast<double>(unit.factor);
    // Below the smallest unit, as in a size of "0.5", a unit was most likely forgotten.
    if (value > largest || (value > 0 && value < 1)) return std::nullopt;
    return static_cast<size_t>(std::llround(value));
  }
  return std::nullopt;
}

std::string in_largest_unit(size_t value, std::span<const Unit> units) {
  const Unit* best = units.data();
  for (const Unit& unit : units) {
    if (value != 0 && value % unit.factor == 0) best = &unit;
  }
  const std::string_view name = best->spellings.substr(1, best->spellings.find('|', 1) - 1);
  return fmt::format("{}{}", value / best->factor, name);
}

}  // namespace

std::string_view unwrap(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  while (!text.empty()) {
    if (kSpaces.find(text.front()) != std::string_view::npos) {
      text.remove_prefix(1);
    } else if (kSpaces.find(text.back()) != std::string_view::npos) {
      text.remove_suffix(1);
    } else if (text.size() >= 2 && text.front() == text.back() &&
               (text.front() == '"' || text.front() == '\'')) {
      text = text.substr(1, text.size() - 2);
    } else {
      break;
    }
  }
  return text;
}

std::optional<bool> parse_switch(std::string_view text) {
  if (is_one_of(text, "|1|true|yes|y|on|")) return true;
  if (is_one_of(text, "|0|false|no|n|off|")) return false;
  return std::nullopt;
}

std::optional<size_t> parse_size(std::string_view text) {
  return parse_quantity(text, kSizeUnits, kLargestSize);
}

std::optional<Amount> parse_amount(std::string_view text) {
  if (const std::optional<size_t> bytes = parse_size(text)) return Amount{*bytes, std::nullopt};
  const std::optional<double> percent = take_number(text);
  if (!percent || text != "%" || *percent > 100) return std::nullopt;
  return Amount{0, std::round(*percent * 1000) / 1000};
}

std::optional<Duration> parse_duration(std::string_view text) {
  const std::optional<size_t> count = parse_quantity(text, kMillisecondUnits, kLargestMilliseconds);
  if (!count) return std::nullopt;
  return std::chrono::milliseconds(*count);
}

std::string format_implied_by(const std::string& path) {
  const std::string name = lower_case(path);
  for (const auto& [ending, format] : {std::pair(".html", "html"),
                                       {".htm", "html"},
                                       {".perfetto.json", "perfetto"},
                                       {".perfetto", "perfetto"},
                                       {".json", "json"},
                                       {".csv", "rmm"}}) {
    if (name.ends_with(ending)) return format;
  }
  return "text";
}

std::string canonical(const Amount& amount) {
  return amount.percent ? fmt::format("{}%", *amount.percent)
                        : in_largest_unit(amount.bytes, kSizeUnits);
}

std::string canonical(Duration duration) {
  return in_largest_unit(duration / std::chrono::milliseconds(1), kMillisecondUnits);
}

}  // namespace gpumem
