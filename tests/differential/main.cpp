// The command line of the differential test: see docs/differential.md.
#include <CLI/CLI.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "tests/differential/driver.h"
#include "tests/differential/search.h"

namespace gpumem::differential {
namespace {

// A program that --case can run, with the rest in comments.
std::string as_case(const Finding& finding) {
  std::ostringstream text;
  text << "# " << finding.difference.kind << " (" << finding.times << " times; from seed "
       << finding.seed << ")\n"
       << to_text(finding.program) << "# expected: " << finding.difference.expected
       << "\n# actual:   " << finding.difference.actual << "\n";
  if (ended_early({finding.difference.actual}) && !finding.errors.empty())
    text << "# stderr:   " << finding.errors.substr(0, finding.errors.find('\n')) << "\n";
  return text.str();
}

// Returns how many kinds of difference were confirmed.
int print_results(const Results& results, const std::filesystem::path& folder) {
  int confirmed = 0;
  for (const auto& [kind, finding] : results.findings) {
    if (!finding.confirmed) {
      std::cout << "Did not repeat: " << kind << " (seed " << finding.seed << ")\n\n";
      continue;
    }
    ++confirmed;
    std::cout << as_case(finding) << "\n";
    if (folder.empty()) continue;
    std::filesystem::create_directories(folder);
    std::ofstream(folder / (std::to_string(confirmed) + ".case")) << as_case(finding);
  }
  for (const auto& [where, seed] : results.early_ends)
    std::cout << "The reference ended early: " << where << " (seed " << seed << ")\n";
  size_t steps = 0;
  for (const auto& [kind, count] : results.steps_taken) steps += count;
  std::cout << results.programs << " programs, " << steps << " steps of "
            << results.steps_taken.size() << " kinds, " << confirmed << " kinds of difference\n";
  return confirmed;
}

Program read_case(const std::string& path) {
  std::ifstream file(path);
  return parse_program({std::istreambuf_iterator<char>(file), {}});
}

void print_transcript(const Plan& plan) {
  const Program program = program_for(plan, plan.seed, describe(plan.subject));
  const Run result = run_subject(plan, program);
  for (size_t i = 0; i < result.transcript.size(); ++i) {
    std::cout << (i < program.size() ? to_text(program[i]) : "") << "  # " << result.transcript[i]
              << "\n";
  }
  std::cerr << result.errors;
}

int run_command(int count, char** words) {
  Plan plan;
  plan.subject = {"libcuda.so.1", beside_program("../../libgpumem.so")};
  std::string case_file;
  std::string folder;
  std::string child_task;
  bool show = false;
  bool memory = false;
  CLI::App app("Runs generated CUDA programs with and without gpumem, and compares them.");
  app.option_defaults()->always_capture_default();
  app.add_option("--library", plan.subject.library, "The library to preload, or none");
  app.add_option("--driver", plan.subject.driver, "The driver");
  app.add_option("--reference-driver", plan.reference.driver, "Another driver to compare with");
  app.add_option("--seed", plan.seed, "The first program's seed");
  app.add_option("--seconds", plan.seconds, "Start no program after this long");
  app.add_option("--programs", plan.programs, "Run at most this many");
  app.add_option("--steps", plan.steps, "A program's length")
      ->check(CLI::Range(size_t{1}, kMaxSteps));
  app.add_option("--jobs", plan.jobs, "Programs to run at once")->check(CLI::Range(1, 256));
  app.add_option("--shrink-seconds", plan.shrink_seconds, "Stop shrinking after this long");
  app.add_option("--save", folder, "A folder for the cases");
  app.add_option("--case", case_file, "Run this case alone")->check(CLI::ExistingFile);
  app.add_flag("--show", show, "Print one program and what each step saw; compare nothing");
  app.add_flag("--memory", memory,
               "Run loops, and compare memory too; needs an idle card, and one job");
  app.add_option("--room-share", plan.room_share, "How much of its room a crowded program gets")
      ->check(CLI::Range(0.1, 1.0))
      ->needs("--memory");
  app.add_option("--room", plan.subject.room)->group("");
  app.add_option("--child", child_task)->group("");
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (plan.subject.library == "none") plan.subject.library.clear();
  if (plan.reference.driver.empty()) plan.reference.driver = plan.subject.driver;
  if (memory) plan.compare_memory();
  if (!child_task.empty()) serve_as_child(child_task, plan.subject);
  const std::string simulator = beside_program("../../sim/libcuda.so.1");
  if (plan.reference.driver == plan.subject.driver && std::filesystem::exists(simulator))
    plan.simulator = simulator;
  if (!case_file.empty()) plan.only = read_case(case_file);
  if (show) {
    print_transcript(plan);
    return 0;
  }
  const Results results = search(plan);
  if (print_results(results, folder) > 0) return 1;
  if (results.steps_taken.empty()) throw std::runtime_error("no step was taken");
  return 0;
}

}  // namespace
}  // namespace gpumem::differential

int main(int count, char** words) {
  try {
    return gpumem::differential::run_command(count, words);
  } catch (const std::exception& error) {
    std::cerr << "differential: " << error.what() << "\n";
    return 2;
  }
}
