#include "tools/cli/command.h"

#include <fmt/format.h>
#include <getopt.h>

#include <charconv>

#include "core/base/text.h"
#include "core/settings/values.h"
#include "tools/cli/child.h"
#include "tools/cli/executable.h"
#include "tools/cli/failure.h"

namespace gpumem {
namespace {

constexpr int kFirstFlag = 256;

// In "--backtrace true" the word is the program, and in "--use-vmm maybe --" it is a bad value.
bool is_value_of_switch(char* const* next, bool has_program, bool lacks_file) {
  if (*next == nullptr || **next == '-') return false;
  const bool is_program = has_program && find_program(*next);
  if (parse_switch(unwrap(*next))) return next[1] != nullptr || !is_program;
  return !is_program && (has_program ? next[1] != nullptr && next[1] == std::string("--")
                                     : next[1] == nullptr && !lacks_file && !find_program(*next));
}

// `last_taken` says which flag took the last word as its value, if one did.
void check_operands(const Command& command, const Words& operands, const std::string& last_taken) {
  const std::string usage = fmt::format("gpumem {} {}", command.name, command.operands);
  if (operands.empty() && command.operands == kProgramOperands)
    throw Failure("no program given: " + usage + last_taken, kUsageStatus);
  if (operands.empty() && command.operands.starts_with("FILE"))
    throw Failure("no file given: " + usage + last_taken, kUsageStatus);
  const bool takes_many =
      command.operands.find("...") != std::string::npos || command.operands.ends_with("[ARGS]");
  const size_t most = takes_many ? SIZE_MAX : command.operands.empty() ? 0 : 1;
  if (operands.size() > most)
    throw Failure(printable(operands[most]) + " is one word too many: " + usage, kUsageStatus);
}

}  // namespace

std::string Flag::usage() const {
  const std::string value = takes == Takes::kSwitch    ? " [0|1]"
                            : takes == Takes::kNothing ? ""
                            : !choices.empty()         ? " {" + join(choices, ",") + "}"
                            : takes == Takes::kValues  ? " VALUE..."
                                                       : " VALUE";
  return (letter != 0 ? fmt::format("-{}, --", letter) : "--") + name + value;
}

Flag& Command::add(std::string flag, std::string help, bool& given) {
  return flags.emplace_back(Flag{std::move(flag), std::move(help),
                                 [&given](auto&) { given = true; }, Flag::Takes::kNothing});
}

Flag& Command::add(std::string flag, std::string help, std::string& value) {
  return flags.emplace_back(
      Flag{std::move(flag), std::move(help), [&value](auto& text) { value = text; }});
}

Flag& Command::add(std::string flag, std::string help, Words& values) {
  return flags.emplace_back(
      Flag{std::move(flag), std::move(help), [&values](auto& text) { values.push_back(text); }});
}

std::string Command::help() const {
  std::string text = fmt::format("{}\nUsage: gpumem {} [FLAGS] {}\n", summary, name, operands);
  for (const Flag& flag : flags) {
    if (!flag.help.empty()) text += fmt::format("\n  {}\n      {}", flag.usage(), flag.help);
  }
  return fmt::format("{}{}\nExample: gpumem {} {}\n", text, flags.empty() ? "" : "\n", name,
                     example);
}

int Command::parse_and_run(Words words) const {
  const bool has_program = operands == kProgramOperands;
  std::string letters = has_program ? "+:h" : "-:h";
  std::vector<option> table;
  Words names;
  for (const Flag& flag : flags) {
    const int argument = flag.takes == Flag::Takes::kNothing  ? no_argument
                         : flag.takes == Flag::Takes::kSwitch ? optional_argument
                                                              : required_argument;
    table.push_back({flag.name.c_str(), argument, nullptr,
                     flag.letter != 0 ? flag.letter : kFirstFlag + static_cast<int>(table.size())});
    if (flag.letter != 0) letters += {flag.letter, ':'};
    if (!flag.help.empty()) names.push_back("--" + flag.name);
  }
  table.insert(table.end(), {{"help", no_argument, nullptr, 'h'}, {}});
  words.insert(words.begin(), name);
  const std::vector<char*> argv = pointers_to(words);
  Words found;
  std::string last_taken;
  for (int code = 0, at = 1; (code = getopt_long(static_cast<int>(words.size()), argv.data(),
                                                 letters.c_str(), table.data(), nullptr)) != -1;
       at = optind) {
    const std::string typed = words[at].substr(0, words[at].find('='));
    // getopt takes abbreviations, which a later flag could make ambiguous.
    const bool is_known =
        !typed.starts_with("--")
            ? code != '?'
            : std::any_of(table.begin(), table.end() - 1,
                          [&](const option& each) { return typed.substr(2) == each.name; });
    if (!is_known) refuse_word(typed, "flag", names, "See gpumem help " + name);
    if (code == 'h') return fmt::print("{}", help()), 0;
    if (code == ':') throw Failure(printable(typed) + " needs a value", kUsageStatus);
    if (code == '?') throw Failure(printable(typed) + " takes no value", kUsageStatus);
    if (code == 1) {
      found.emplace_back(optarg);
      continue;
    }
    const Flag& flag = flags[std::find_if(table.begin(), table.end(),
                                          [&](const option& each) { return each.val == code; }) -
                             table.begin()];
    if (flag.takes == Flag::Takes::kSwitch && optarg == nullptr &&
        is_value_of_switch(&argv[optind], has_program,
                           found.empty() && operands.starts_with("FILE")))
      optarg = argv[optind++];
    if (optarg != nullptr && optarg == argv[at + 1] && words[at + 1].starts_with("--"))
      throw Failure(printable(typed) + " needs a value, and " + printable(optarg) + " is none",
                    kUsageStatus);
    flag.set(optarg != nullptr ? optarg : "");
    if (optarg == argv[words.size() - 1])
      last_taken = fmt::format("\n{} took {} as its value.", printable(typed), printable(optarg));
    // Before the operands, it would take those too.
    while (flag.takes == Flag::Takes::kValues && !found.empty() && argv[optind] != nullptr &&
           *argv[optind] != '-')
      flag.set(argv[optind++]);
  }
  found.insert(found.end(), words.begin() + optind, words.end());
  check_operands(*this, found, last_taken);
  return run(found);
}

void refuse_word(const std::string& word, const std::string& kind, const Words& known,
                 const std::string& advice) {
  const auto bare = [](const std::string& text) {
    return lower_case(text.substr(std::min(text.find_first_not_of('-'), text.size())));
  };
  Words names;
  std::transform(known.begin(), known.end(), std::back_inserter(names), bare);
  const std::optional<size_t> near = nearest(bare(word), names);
  throw Failure(fmt::format("{} is not a {}. {}", printable(word), kind,
                            near ? "Did you mean " + known[*near] + "?" : advice),
                kUsageStatus);
}

std::string one_of(const Words& choices, const std::string& text, const std::string& what) {
  if (std::count(choices.begin(), choices.end(), lower_case(text)) > 0) return lower_case(text);
  throw Failure(fmt::format("{} {} is not understood: use one of {}", what, printable(text),
                            join(choices, ", ")),
                kUsageStatus);
}

int number_in(int least, int most, const std::string& text, const std::string& what) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && *end == '\0' && number >= least && number <= most) return number;
  throw Failure(fmt::format("{} {} is not understood: use a number from {} to {}", what,
                            printable(text), least, most),
                kUsageStatus);
}

}  // namespace gpumem
