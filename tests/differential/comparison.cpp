#include "tests/differential/comparison.h"

#include <algorithm>

namespace gpumem::differential {
namespace {

bool is_value(const std::string& word) { return word.find('=') != std::string::npos; }

bool is_early_end(const std::string& line) {
  return line == kBlocked || line == kHung || line.starts_with(kDied);
}

bool is_failed_call(const std::string& word) {
  return word.starts_with("cu") && !word.ends_with(":0");
}

// Numbers change as a program shrinks, and words such as "missing" do not.
std::string without_number(const std::string& word) {
  if (!is_value(word)) return word;
  const size_t value = word.find('=') + 1;
  return word.find_first_of("-0123456789", value) == value ? word.substr(0, value - 1) : word;
}

}  // namespace

bool ended_early(const Transcript& transcript) {
  return !transcript.empty() && is_early_end(transcript.back());
}

std::vector<Difference> compare(const Program& program, const Transcript& reference,
                                const Transcript& subject) {
  std::vector<Difference> differences;
  for (size_t step = 0; step < std::min(reference.size(), subject.size()); ++step) {
    if (is_early_end(reference[step])) break;
    const std::string name = step < program.size() ? program[step].kind : "exit";
    const std::vector<std::string> expected = words_of(reference[step]);
    const std::vector<std::string> actual = words_of(subject[step]);
    for (size_t i = 0; i < std::min(expected.size(), actual.size()); ++i) {
      if (expected[i] == actual[i]) continue;
      const std::string change = is_early_end(actual[i]) ? actual[i]
                                                         : without_number(expected[i]) + " -> " +
                                                               without_number(actual[i]);
      differences.push_back({step, name + ": " + change, reference[step], subject[step]});
      const bool same_state = (is_value(expected[i]) && is_value(actual[i])) ||
                              (is_failed_call(expected[i]) && is_failed_call(actual[i]));
      if (!same_state) return differences;
    }
  }
  return differences;
}

}  // namespace gpumem::differential
