#include "tests/differential/comparison.h"

#include <algorithm>

namespace gpumem::differential {
namespace {

constexpr const char* kIllegalAddress = ":700";

bool is_value(const std::string& word) { return word.find('=') != std::string::npos; }

bool is_early_end(const std::string& line) {
  return line == kBlocked || line == kHung || line.starts_with(kDied);
}

bool is_failed_call(const std::string& word) {
  return word.starts_with("cu") && !word.ends_with(":0");
}

// Where plain CUDA did not wait or flush, a program cannot rely on it, and sooner is a race.
bool promises_nothing(const std::string& expected, const std::string& actual) {
  return (expected == "printf=missing" || expected == "waited=no") && is_value(actual);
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

std::vector<Difference> compare(const Program& program, const Transcript& reference,
                                const Transcript& subject) {
  std::vector<Difference> differences;
  bool has_fault = false;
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
      differences.push_back(
          {step, kind_of(name, expected[i], actual[i]), reference[step], subject[step]});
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
