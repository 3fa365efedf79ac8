#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/executable.h"
#include "tools/cli/failure.h"

namespace gpumem {
namespace {

std::string overview_of(const std::vector<Command>& commands) {
  std::string text =
      "A caching GPU allocator for unmodified CUDA programs.\nUsage: gpumem COMMAND [FLAGS]\n\n";
  for (const Command& each : commands) {
    if (!each.summary.empty()) text += fmt::format("  {:<11} {}\n", each.name, each.summary);
  }
  return text +
         "\nExample: gpumem run --backtrace -- python train.py\n`gpumem help COMMAND` says more, "
         "and `gpumem --version` gives the version.\n";
}

int run_words(Words words) {
  std::vector<Command> commands{run_command(),     config_command(), doctor_command(),
                                compare_command(), report_command(), replay_command(),
                                check_command(),   top_command()};
  commands.insert(commands.end(), {completion_command(commands), manual_command(commands)});
  if (words.empty()) return fmt::print(stderr, "{}", overview_of(commands)), kUsageStatus;
  if (words[0] == "--version" || words[0] == "version")
    return fmt::print("gpumem " GPUMEM_VERSION "\n"), 0;
  if (words[0] == "help" || words[0] == "--help" || words[0] == "-h") {
    if (words.size() == 1 || words[1] == "help") return fmt::print("{}", overview_of(commands)), 0;
    words = {words[1], "--help"};
  }
  Words names;
  for (const Command& command : commands) {
    if (command.name == words[0]) return command.parse_and_run({words.begin() + 1, words.end()});
    if (!command.summary.empty()) names.push_back(command.name);
  }
  if (find_program(words[0]))
    refuse_word(words[0], "command", {},
                "To run it with gpumem: gpumem run -- " + printable(words[0]));
  refuse_word(words[0], "command", names, "See gpumem help");
}

}  // namespace
}  // namespace gpumem

int main(int argc, char** argv) {
  try {
    return gpumem::run_words({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpumem: %s\n", error.what());
    const auto* failure = dynamic_cast<const gpumem::Failure*>(&error);
    return failure != nullptr ? failure->status() : 1;
  }
}
