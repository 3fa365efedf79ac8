#include "tools/cli/measured_run.h"

#include "core/os/output.h"
#include "core/settings/table.h"
#include "tools/cli/failure.h"
#include "tools/cli/input.h"
#include "tools/cli/installation.h"
#include "tools/cli/scratch.h"

namespace gpumem {

void drop_output_settings() {
  for (const Option& option : options()) {
    if (option.is_about_output()) unsetenv(std::string(option.variable).c_str());
  }
  setenv("GPUMEM_REPORT", "off", 1);
}

MeasuredRun run_measured(const std::string& what, Child child) {
  const Scratch scratch;
  const std::string report = scratch / "report.json";
  child.command.insert(child.command.begin(), own_path());
  child.output = scratch / "output";
  child.errors = scratch / "errors";
  child.variables.insert(
      {{"LD_PRELOAD", preload_with_gpumem()}, {"RANK", "0"}, {"GPUMEM_REPORT", report}});
  const Ending ending = run_child(child);
  if (ending.timed_out) throw Failure(what + " hung, and was ended");
  if (ending.status != 0)
    throw Failure(what + " failed:\n" + contents_of(child.errors), ending.status);
  if (!std::filesystem::exists(report))
    throw Failure(what + " did not go through gpumem:\n" + contents_of(child.errors));
  return {Input(report).report(), contents_of(child.output)};
}

}  // namespace gpumem
