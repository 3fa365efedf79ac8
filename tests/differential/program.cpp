#include "tests/differential/program.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "tests/differential/steps.h"

namespace gpumem::differential {
namespace {

bool is_among(const std::string& word, const Choices& choices) {
  return std::find(choices.begin(), choices.end(), word) != choices.end();
}

bool is_operand(const std::string& word, const Choices& choices) {
  return is_among(word, choices) || (choices == kSizes && is_among(word, kMoreSizes));
}

bool is_well_formed(const Step& step) {
  const StepKind* kind = find_kind(step.kind);
  return kind != nullptr && is_among(step.thread, kThreads) && is_among(step.context, kContexts) &&
         std::equal(step.operands.begin(), step.operands.end(), kind->operands.begin(),
                    kind->operands.end(), is_operand);
}

}  // namespace

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream words(line);
  return {std::istream_iterator<std::string>(words), {}};
}

std::string to_text(const Step& step) {
  std::string text = step.thread + " " + step.context + " " + step.kind;
  for (const std::string& operand : step.operands) text += " " + operand;
  return text;
}

std::string to_text(const Program& program) {
  std::string text;
  for (const Step& step : program) text += to_text(step) + "\n";
  return text;
}

Program parse_program(const std::string& text) {
  Program program;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> words = words_of(line.substr(0, line.find('#')));
    if (words.empty()) continue;
    Step step;
    if (words.size() >= 3) step = {words[0], words[1], words[2], {words.begin() + 3, words.end()}};
    if (!is_well_formed(step)) throw std::runtime_error("not a step: " + line);
    program.push_back(step);
  }
  if (program.size() > kMaxSteps) throw std::runtime_error("the program has too many steps");
  return program;
}

}  // namespace gpumem::differential
