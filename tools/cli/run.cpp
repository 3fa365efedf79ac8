// gpumem run
#include <sys/wait.h>

#include "core/base/text.h"
#include "core/os/identity.h"
#include "core/os/output.h"
#include "core/report/destination.h"
#include "core/settings/values.h"
#include "tools/cli/commands.h"
#include "tools/cli/executable.h"
#include "tools/cli/installation.h"
#include "tools/cli/last_states.h"
#include "tools/cli/setting_flags.h"
#include "tools/cli/supervisor.h"

namespace gpumem {
namespace {

// A script dies of a signal at once, and a CUDA program under it a moment later.
constexpr Duration kPatienceForTheDying = std::chrono::seconds(3);

// The library cannot make the page, so its processes send their reports here.
std::string page_path_in(const Settings& settings) {
  const bool is_page = format_implied_by(settings.report.path) == "html" &&
                       std::getenv("GPUMEM_REPORT_FORMAT") == nullptr;
  if (!is_page) return "";
  setenv("GPUMEM_REPORT", "stderr", 1);
  return expand_path(settings.report.path);
}

int run(const std::vector<std::string>& program) {
  note_rank();
  const Settings settings = checked_settings().settings;  // The library prints any warnings.
  const std::optional<std::filesystem::path> path = find_program(program[0]);
  const std::optional<std::string> obstacle = path ? obstacle_to_preloading(*path) : std::nullopt;
  if (obstacle) warn(*obstacle);
  setenv("LD_PRELOAD", preload_with_gpumem().c_str(), 1);
  if (settings.backtrace) search_first(installed_file("gpumem_startup"), "PYTHONPATH");
  if (settings.report.kind == ReportTarget::Kind::kOff) become(program);
  if (const std::optional<RunLink>& outer = RunLink::inherited()) outer->send("");

  LastStates states;
  const std::string page = page_path_in(settings);
  const Duration start = time_of_day();
  setenv(kRunVariable, RunLink{states.listener().name(), start, !page.empty()}.text().c_str(), 1);
  const int status = supervise(program, states.listener().descriptor(),
                               goes_to_stdout(settings.report), [&] { states.listen(); });
  try {
    const bool killed =
        WIFSIGNALED(status) || (WEXITSTATUS(status) > 128 && WEXITSTATUS(status) <= 128 + SIGRTMAX);
    page.empty() ? states.report_for_the_dead(now() + (killed ? kPatienceForTheDying : Duration()))
                 : states.write_page(page);
    const bool has_run =
        path && !(WIFEXITED(status) &&
                  (WEXITSTATUS(status) == 126 || WEXITSTATUS(status) == kBadSettingsStatus));
    for (const std::string& pattern : {settings.report.path, settings.trace}) {
      if (!states.has_heard_any() && !pattern.empty()) retire_if_older(expand_path(pattern), start);
    }
    if (has_run && !obstacle && !states.has_heard_any()) {
      warn("saw no use of CUDA, so there is no report. `gpumem doctor " + printable(program[0]) +
           "` checks the machine and the program.");
    }
  } catch (const std::exception& error) {
    warn(error.what());
  }
  if (WIFSIGNALED(status)) die_of(WTERMSIG(status));
  return WEXITSTATUS(status);
}

}  // namespace

Command run_command() {
  Command command{"run", kProgramOperands, "Run a program with gpumem",
                  "--backtrace --trace run.trace -- python train.py", run};
  add_setting_flags(command);
  return command;
}

}  // namespace gpumem
