// gpumem run
#include <sys/wait.h>

#include <thread>

#include "core/os/identity.h"
#include "core/os/output.h"
#include "core/report/destination.h"
#include "core/settings/parser.h"
#include "tools/cli/child.h"
#include "tools/cli/commands.h"
#include "tools/cli/executable.h"
#include "tools/cli/input.h"
#include "tools/cli/installation.h"
#include "tools/cli/scratch.h"
#include "tools/cli/setting_flags.h"
#include "tools/cli/supervisor.h"

namespace gpumem {
namespace {

// A script dies of a signal at once, and a CUDA program under it a moment later.
constexpr Duration kPatienceForTheDying = std::chrono::seconds(3);

void report_last_state(Report report) {
  const bool owns_file = report.settings.erase(kOwnsFile) > 0;
  std::vector<std::string> entries;
  for (const auto& [variable, value] : report.settings)
    entries.emplace_back(variable).append("=").append(value);
  const Settings settings = parse_settings(pointers_to(entries).data()).settings;
  note_rank();
  report.resolve_sites();
  report.notes.emplace_back(
      "The process ended without a report. This is its last state, up to 0.25 s old.");
  Destination destination(settings, settings.report.path);
  if (owns_file) destination.adopt_file();
  destination.deliver(report);
}

// A process that exits removes its own state. What is left is from those that could not report.
void report_for_the_dead(const std::string& folder, Time deadline) {
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() != ".json") continue;
    const pid_t pid = std::stoi(file.path().stem());
    const auto is_gone = [&] { return state_of_process(pid) == ProcessState::kGone; };
    while (!is_gone() && now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (is_gone() && std::filesystem::exists(file)) report_last_state(Input(file.path()).report());
  }
}

int run(const std::vector<std::string>& program) {
  const Settings settings = checked_settings().settings;  // The library prints any warnings.
  if (const std::optional<std::filesystem::path> path = find_program(program[0])) {
    if (const std::optional<std::string> obstacle = obstacle_to_preloading(*path)) warn(*obstacle);
  }
  setenv("LD_PRELOAD", preload_with_gpumem().c_str(), 1);
  std::optional<Scratch> folder;
  try {
    if (settings.report.kind != ReportTarget::Kind::kOff)
      std::ofstream(folder.emplace() / kRunMarker).flush();
  } catch (const std::system_error& error) {
    warn(std::string(error.what()) + ". There will be no report if the program is killed.");
  }
  if (!folder) become(program);
  setenv(kRunFolderVariable, (*folder / "").c_str(), 1);
  const int status = supervise(program);
  try {
    const bool killed = WIFSIGNALED(status) || WEXITSTATUS(status) > 128;
    report_for_the_dead(*folder / "", now() + (killed ? kPatienceForTheDying : Duration()));
  } catch (const std::exception& error) {
    warn(error.what());
  }
  folder.reset();
  if (WIFSIGNALED(status)) die_of(WTERMSIG(status));
  return WEXITSTATUS(status);
}

}  // namespace

void add_run_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command =
      app.add_subcommand("run", "Run a program with gpumem: run [flags] -- PROGRAM [ARGS]");
  add_setting_flags(*command);
  command->prefix_command();
  command->callback(
      [command, &invocation] { invocation.status = run(invocation.program(*command)); });
}

}  // namespace gpumem
