// gpumem compare
#include <fmt/format.h>

#include <fstream>
#include <sstream>

#include "core/base/text.h"
#include "core/os/output.h"
#include "core/settings/values.h"
#include "tools/cli/child.h"
#include "tools/cli/commands.h"
#include "tools/cli/comparison.h"
#include "tools/cli/failure.h"
#include "tools/cli/input.h"
#include "tools/cli/installation.h"
#include "tools/cli/scratch.h"
#include "tools/cli/setting_flags.h"

namespace gpumem {
namespace {

struct CompareOptions {
  int runs = 3;
  std::string timeout;
  std::string check;
  std::vector<std::string> free_modes;
  bool json = false;
  bool names_report = false;
};

bool same_contents(const std::string& a, const std::string& b) {
  std::ifstream first(a, std::ios::binary);
  std::ifstream second(b, std::ios::binary);
  using Bytes = std::istreambuf_iterator<char>;
  return std::equal(Bytes(first), Bytes(), Bytes(second), Bytes());
}

std::string last_line(const std::string& path) {
  std::ifstream file(path);
  std::string last;
  for (std::string line; std::getline(file, line);) last = line.empty() ? last : line;
  return last.empty() ? last : " (" + last.substr(0, 160) + ")";
}

class Comparer {
 public:
  Comparer(const CompareOptions& options, std::vector<std::string> program) : options_(options) {
    child_.command = std::move(program);
    child_.output = scratch_ / "output";
    child_.errors = scratch_ / "errors";
    if (!options.timeout.empty()) {
      child_.timeout = parse_duration(unwrap(options.timeout));
      if (!child_.timeout || child_.timeout->count() == 0) {
        throw Failure(
            "--timeout " + options.timeout + " is not understood: use a time such as 30s or 5min",
            kUsageStatus);
      }
    }
    const auto add = [&](const std::string& setting) {
      const std::string label = label_with(setting);
      if (std::ranges::count(candidates_, label, &Candidate::name) == 0)
        candidates_.push_back({label, setting});
    };
    add("");
    if (!backend_is_given()) add("GPUMEM_USE_VMM=1");
    if (!backend_is_given() && std::getenv("GPUMEM_SPILL") == nullptr) add("GPUMEM_USE_ASYNC=1");
    for (const std::string& mode : options.free_modes) add("GPUMEM_FREE=" + mode);
    total_runs_ = 1 + candidates_.size() * options.runs;
  }

  int compare() {
    fmt::print(stderr,
               "{} runs: one to warm up, then {} for each of {} ways. Their output is hidden.\n",
               total_runs_, options_.runs, candidates_.size());
    warm_up();
    for (int round = 0; round < options_.runs; ++round) {
      for (Candidate& candidate : candidates_) try_once(candidate);
    }
    const char* agreement = !options_.check.empty() ? "same status, check passed"
                            : output_varies_        ? "same status"
                                                    : "same status and output";
    std::string remarks;
    if (candidates_[0].ran_out) {
      remarks += fmt::format(
          "On plain CUDA the program ran out of memory, and ended with status {}.\n", status_);
    } else if (status_ != 0) {
      remarks += fmt::format("The program exits with status {} without gpumem too.\n", status_);
    }
    if (output_varies_ && options_.check.empty())
      remarks +=
          "Its output varies even without gpumem, so results were NOT compared. Use --check.\n";
    if (options_.json) {
      print_comparison_as_json(candidates_, remarks);
    } else {
      fmt::print("\n{}\n{}{}", comparison_table(candidates_, agreement), remarks,
                 comparison_verdict(candidates_));
    }
    return candidates_[1].fault.empty() ? 0 : 1;
  }

 private:
  // With the pool off, gpumem only measures: that gives plain CUDA's peak memory.
  void warm_up() {
    Child child = under_gpumem("");
    child.variables.merge(without_settings());
    child.variables["GPUMEM_USE_POOL"] = "0";
    const Ending ending = run("warm-up", child);
    if (ending.timed_out) throw Failure("the program does not end within the timeout");
    if (std::filesystem::is_empty(reports_)) {
      throw Failure(
          fmt::format("saw no use of CUDA, so it cannot help. The program's status was {}{}. "
                      "`gpumem doctor {}` checks the machine and the program.",
                      ending.status, last_line(child_.errors), printable(child_.command[0])));
    }
    const MemoryReport totals = reported();
    candidates_[0].peak_bytes = totals.peak_held_bytes;
    candidates_[0].ran_out = ending.status != 0 && totals.failures_met() > 0;
    std::filesystem::rename(child_.output, expected_);
  }

  void try_once(Candidate& candidate) {
    if (!candidate.fault.empty()) {
      fmt::print(stderr, "[{}/{}] {}: left out\n", ++runs_made_, total_runs_, candidate.name);
      return;
    }
    if (&candidate == candidates_.data()) return try_plain(candidate);
    const Ending ending = run(candidate.name, under_gpumem(candidate.setting));
    candidate.seconds.push_back(ending.seconds);
    const MemoryReport totals = reported();
    candidate.peak_bytes = std::max(candidate.peak_bytes, totals.peak_held_bytes);
    candidate.ran_out = ending.status != 0 && totals.failures_met() > 0;
    if (ending.timed_out) {
      candidate.fault = "timed out";
    } else if (candidate.ran_out) {
      candidate.fault =
          fmt::format("it ran out of memory, and ended with status {}", ending.status);
    } else if (candidates_[0].ran_out && ending.status == 0) {
      if (!options_.check.empty() && !check_passes()) candidate.fault = "the check failed";
    } else if (ending.status != status_) {
      candidate.fault =
          fmt::format("exit status {}, not {}{}", ending.status, status_, last_line(child_.errors));
    } else if (!options_.check.empty()) {
      if (!check_passes()) candidate.fault = "the check failed";
    } else if (!output_varies_ && !same_contents(child_.output, expected_)) {
      candidate.fault = kOutputDiffers;
    }
  }

  void try_plain(Candidate& plain) {
    Child child = child_;
    child.variables["LD_PRELOAD"] = preload_without_gpumem();
    const Ending ending = run(plain.name, child);
    if (ending.timed_out) throw Failure("the program does not end within the timeout");
    if (!options_.check.empty() && !plain.ran_out && !check_passes())
      throw Failure("the check fails without gpumem too");
    if (plain.seconds.empty()) status_ = ending.status;
    if (ending.status != status_)
      throw Failure("the program's exit status varies even without gpumem");
    plain.seconds.push_back(ending.seconds);
    output_varies_ |= !same_contents(child_.output, expected_);
    for (Candidate& each : candidates_) {
      if (output_varies_ && each.fault == kOutputDiffers) each.fault.clear();
    }
  }

  // With the user's settings, and that one.
  Child under_gpumem(const std::string& setting) {
    std::filesystem::remove_all(reports_);
    std::filesystem::create_directory(reports_);
    Child child = child_;
    child.variables["GPUMEM_REPORT"] = reports_ + "/%h-%p.json";
    child.variables["GPUMEM_REPORT_FORMAT"] = "json";
    child.variables["LD_PRELOAD"] = preload_;
    const size_t equals = setting.find('=');
    if (!setting.empty()) child.variables[setting.substr(0, equals)] = setting.substr(equals + 1);
    return child;
  }

  Ending run(const std::string& name, const Child& child) {
    fmt::print(stderr, "[{}/{}] {}: ", ++runs_made_, total_runs_, name);
    const Ending ending = run_child(child);
    fmt::print(stderr, "{:.2f} s\n", ending.seconds);
    return ending;
  }

  bool check_passes() const {
    Child check;
    check.command = {"sh", "-c", options_.check};
    check.input = child_.output;
    check.timeout = child_.timeout;
    return run_child(check).status == 0;
  }

  // Over all the processes of the last run.
  MemoryReport reported() const {
    MemoryReport all;
    for (const auto& file : std::filesystem::directory_iterator(reports_)) {
      if (file.path().extension() == ".json") all.add(Input(file.path()).report().totals());
    }
    return all;
  }

  static constexpr const char* kOutputDiffers = "the output differs";

  const CompareOptions& options_;
  const std::string preload_ = preload_with_gpumem();
  const Scratch scratch_;
  const std::string reports_ = scratch_ / "reports";
  const std::string expected_ = scratch_ / "expected";
  Child child_;
  std::vector<Candidate> candidates_{{"plain CUDA", ""}};
  size_t total_runs_ = 0;
  size_t runs_made_ = 0;
  int status_ = 0;
  bool output_varies_ = false;
};

}  // namespace

Command compare_command() {
  Command command{"compare", kProgramOperands, "Time a program plainly and under each backend",
                  "--runs 5 -- ./my_program input.dat"};
  auto options = std::make_shared<CompareOptions>();
  const Words modes{"event", "deferred"};
  command.flags.push_back({"runs", "Runs for each way [3]", [options](auto& text) {
                             options->runs = number_in(1, 1000, text, "--runs");
                           }});
  command.add("timeout", "End a run after this long, such as 30s or 5min", options->timeout);
  command.add(
      "check",
      "A shell command that reads each run's output and judges it, in place of comparing output",
      options->check);
  command.flags.push_back({.name = "try",
                           .help = "Also try these free modes, which not every program can bear",
                           .set =
                               [=](const std::string& text) {
                                 std::istringstream list(text);
                                 for (std::string mode; std::getline(list, mode, ',');)
                                   options->free_modes.push_back(one_of(modes, mode, "--try"));
                               },
                           .choices = modes});
  command.add("json", "Answer in JSON", options->json);
  add_setting_flags(command);
  std::ranges::find(command.flags, "report", &Flag::name)->set =
      [options](const std::string& text) { options->names_report = parse_switch(text) != false; };
  command.run = [options](const Words& program) {
    checked_settings();
    if (options->names_report)
      warn(
          "compare saves no report. `gpumem run` does, and `compare --json` prints the "
          "comparison.");
    return Comparer(*options, program).compare();
  };
  return command;
}

}  // namespace gpumem
