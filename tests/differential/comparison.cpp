#include "tests/differential/comparison.h"

#include <algorithm>
#include <optional>

#include "core/base/units.h"

namespace gpumem::differential {
namespace {

constexpr const char* kIllegalAddress = ":700";
constexpr long long kSlack = 64 * kMiB;

std::optional<long long> figure(const std::string& word, const std::string& name) {
  if (!word.starts_with(name + "=")) return std::nullopt;
  return std::stoll(word.substr(name.size() + 1));
}

// Empty unless both words are the same peak.
std::optional<bool> is_within_bound(const std::string& expected, const std::string& actual) {
  for (const char* peak : {kCardPeak, kPinnedPeak}) {
    const auto plain = figure(expected, peak);
    const auto held = figure(actual, peak);
    if (plain && held) return *held <= *plain + *plain / 4 + kSlack;
  }
  return std::nullopt;
}

bool is_value(const std::string& word) { return word.find('=') != std::string::npos; }

bool is_early_end(const std::string& line) {
  return line == kBlocked || line == kHung || line.starts_with(kDied);
}

bool is_failed_call(const std::string& word) {
  return word.starts_with("cu") && !word.ends_with(":0");
}

// A program cannot rely on what plain CUDA did not do: wait, flush, have work end without a gate in
// its way, or get its free memory back.
bool promises_nothing(const std::string& expected, const std::string& actual) {
  return (expected == "printf=missing" || expected == "waited=no" || expected == "ended=no" ||
          figure(expected, kFreeChange).value_or(0) != 0) &&
         is_value(actual);
}

bool are_both(const char* name, const std::string& expected, const std::string& actual) {
  return figure(expected, name) && figure(actual, name);
}

// Numbers change as a program shrinks, and words such as "missing" do not.
std::string without_number(const std::string& word) {
  if (!is_value(word)) return word;
  const size_t value = word.find('=') + 1;
  return word.find_first_of("-0123456789", value) == value ? word.substr(0, value - 1) : word;
}

std::string kind_of(const std::string& step, const std::string& expected,
                    const std::string& actual) {
  if (is_early_end(actual)) return step + ": " + actual;
  return step + ": " + without_number(expected) + " -> " + without_number(actual);
}

}  // namespace

bool ended_early(const Transcript& transcript) {
  return !transcript.empty() && is_early_end(transcript.back());
}

size_t room_for(const Transcript& reference) {
  long long peak = 0;
  for (const std::string& line : reference) {
    for (const std::string& word : words_of(line))
      peak = std::max(peak, figure(word, kCardPeak).value_or(0));
  }
  return peak + kSlack;
}

std::vector<Difference> compare(const Program& program, const Transcript& reference,
                                const Transcript& subject) {
  std::vector<Difference> differences;
  bool has_fault = false;
  // Only the subject takes the rest of the card, so then the peaks there say nothing.
  const bool is_crowded = !program.empty() && program.front().kind == "crowd";
  for (size_t step = 0; step < std::min(reference.size(), subject.size()); ++step) {
    if (is_early_end(reference[step])) break;
    const std::string name = step < program.size() ? program[step].kind : "exit";
    has_fault |= name == "fault";
    // The driver has failed a legal program, and is no judge of the rest.
    if (!has_fault && reference[step].find(kIllegalAddress) != std::string::npos) break;
    const std::vector<std::string> expected = words_of(reference[step]);
    const std::vector<std::string> actual = words_of(subject[step]);
    for (size_t i = 0; i < std::min(expected.size(), actual.size()); ++i) {
      if (expected[i] == actual[i] || promises_nothing(expected[i], actual[i])) continue;
      if (is_crowded && are_both(kCardPeak, expected[i], actual[i])) continue;
      if (are_both(kCardNow, expected[i], actual[i])) continue;
      if (are_both(kPinnedNow, expected[i], actual[i])) continue;
      const std::optional<bool> within_bound = is_within_bound(expected[i], actual[i]);
      if (within_bound == true) continue;
      differences.push_back(
          {step, kind_of(name, expected[i], actual[i]), reference[step], subject[step]});
      if (within_bound.has_value()) return differences;  // Later steps would note the same peak.
      const bool same_state = (is_value(expected[i]) && is_value(actual[i])) ||
                              (is_failed_call(expected[i]) && is_failed_call(actual[i]));
      if (same_state) continue;
      if (!name.starts_with("describe")) return differences;
      break;  // Asking changes nothing, so the next step can still be compared.
    }
  }
  return differences;
}

}  // namespace gpumem::differential
