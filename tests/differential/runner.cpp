#include "tests/differential/runner.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <sstream>

#include "core/base/units.h"
#include "tests/differential/interpreter.h"
#include "tools/cli/child.h"
#include "tools/cli/scratch.h"

namespace gpumem::differential {
namespace {

std::string text_of(std::istream&& stream) { return {std::istreambuf_iterator<char>(stream), {}}; }

Run run_task(const char* task, const Side& side, const std::string& input) {
  const Scratch folder;
  Child child;
  child.command = {beside_program("differential"), "--child", task, "--driver", side.driver};
  child.command.insert(child.command.end(),
                       {"--library", side.library.empty() ? "none" : side.library});
  // Loading a kernel lazily would wait for the device, and hide a wait that is missing.
  child.variables = {{"LD_PRELOAD", side.library}, {"CUDA_MODULE_LOADING", "EAGER"}};
  if (side.measures_memory) {
    child.command.insert(child.command.end(), {"--memory", "--room", std::to_string(side.room)});
    // Plain CUDA must not run out.
    if (std::getenv("GPUSIM_MEMORY") == nullptr)
      child.variables.emplace("GPUSIM_MEMORY", std::to_string(64 * kGiB));
  }
  child.input = folder / "program";
  child.output = folder / "transcript";
  child.errors = folder / "errors";
  child.timeout = std::chrono::minutes(2);
  std::ofstream(child.input) << input;
  const Ending ending = run_child(child);

  Run result{{}, text_of(std::ifstream(child.errors))};
  std::ifstream lines(child.output);
  for (std::string line; std::getline(lines, line);) result.transcript.push_back(line);
  if (ending.status == 0) return result;
  Transcript& transcript = result.transcript;
  if (!transcript.empty() && transcript.back().starts_with("stray_output")) transcript.pop_back();
  const bool hung = ending.timed_out || ending.status == 128 + SIGALRM;
  transcript.push_back(hung ? kHung : kDied + (":" + std::to_string(ending.status)));
  return result;
}

}  // namespace

Machine describe(const Side& side) {
  const Run result = run_task("describe", side, "");
  if (result.transcript.size() != 1 || ended_early(result.transcript))
    throw std::runtime_error(result.errors);
  Machine machine;
  std::istringstream(result.transcript[0]) >> machine.devices >> machine.runs_graphs;
  return machine;
}

Run run(const Side& side, const Program& program) {
  return run_task("run", side, to_text(program));
}

void serve_as_child(const std::string& task, const Side& side) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  // The loader only warns, and then nothing would be tested.
  if (!side.library.empty() && dlopen(side.library.c_str(), RTLD_LAZY | RTLD_NOLOAD) == nullptr)
    throw std::runtime_error("cannot preload " + side.library);
  Driver driver;
  driver.open(side.driver);
  driver.room = side.room;
  if (side.measures_memory) driver.start_meter();
  if (task == "run") interpret(parse_program(text_of(std::move(std::cin))), driver);
  std::cout << driver.devices << " " << (driver.simulator == nullptr) << std::endl;
  std::exit(0);
}

}  // namespace gpumem::differential
