// gpumem check
#include <fmt/format.h>

#include "core/base/text.h"
#include "core/settings/values.h"
#include "tools/cli/budgets.h"
#include "tools/cli/commands.h"
#include "tools/cli/failure.h"
#include "tools/cli/input.h"
#include "tools/cli/json_answer.h"

namespace gpumem {
namespace {

struct CheckOptions {
  std::vector<std::string> files;
  std::vector<std::string> baseline;
  std::string max_peak;
  std::string after;
  std::string max_growth;
  std::string tolerance;
  bool allow_failures = false;
  bool json = false;
};

uint64_t size_in(const char* flag, const std::string& text) {
  if (const std::optional<size_t> size = parse_size(unwrap(text))) return *size;
  throw Failure(fmt::format("{} {} is not understood: use a size such as 512M or 8G", flag, text),
                kUsageStatus);
}

void print_budgets(const std::vector<Budget>& budgets, const std::vector<std::string>& notes,
                   bool passed, bool as_json) {
  Answer answer{{"passed", passed}, {"budgets", Answer::array()}, {"notes", notes}};
  std::string text;
  for (const Budget& budget : budgets) {
    Answer& entry = answer["budgets"].emplace_back(Answer{{"name", budget.name},
                                                          {"passed", budget.holds()},
                                                          {"value", budget.amount},
                                                          {"limit", budget.most},
                                                          {"message", budget.text},
                                                          {"lines", Answer::array()}});
    text +=
        fmt::format("{:<6} {}: {}\n", budget.holds() ? "ok" : "FAILED", budget.name, budget.text);
    if (budget.holds()) continue;
    for (const auto& [bytes, frames] : budget.lines) {
      entry["lines"].push_back({{"bytes", bytes}, {"frames", frames}});
      text += fmt::format("    {:>10}  {}\n", readable_bytes(bytes), frames);
    }
  }
  for (const std::string& note : notes) text += "note: " + printable(note) + "\n";
  as_json ? print_answer(answer) : fmt::print("{}", text);
}

double tolerance_in(const std::string& text) {
  if (text.empty()) return 5;
  const std::optional<Amount> amount = parse_amount(text + (text.ends_with('%') ? "" : "%"));
  if (amount && amount->percent) return *amount->percent;
  throw Failure("--tolerance " + text + " is not understood: use a percentage such as 5%",
                kUsageStatus);
}

// What of the run the files do not show.
std::vector<std::string> gaps_in(const std::vector<Report>& reports) {
  std::vector<std::string> notes = doubts_about(reports);
  if (reports.size() > 1) return notes;
  const Report& only = reports[0];
  if (only.ranks > 1)
    notes.push_back(
        fmt::format("This is one of {} ranks. Give the others' files too.", only.ranks));
  if (only.state == kKilled || only.state == kStillRunning || only.state == kReplaced)
    notes.push_back("The process was " + only.state + ", so this is only a part of its run.");
  return notes;
}

int check(const CheckOptions& options) {
  const double tolerance = tolerance_in(options.tolerance);
  auto [reports, damaged] = read_processes(options.files, std::nullopt);
  std::vector<Budget> budgets;
  if (!options.allow_failures) budgets.push_back(no_failures(reports));
  if (!options.max_peak.empty())
    budgets.push_back(peak_within(size_in("--max-peak", options.max_peak), reports));
  if (!options.after.empty())
    budgets.push_back(
        growth_within(options.max_growth.empty() ? 0 : size_in("--max-growth", options.max_growth),
                      options.after, options.files));
  if (!options.baseline.empty()) {
    const Processes baseline = read_processes(options.baseline, std::nullopt);
    damaged |= baseline.damaged;
    budgets.push_back(near_baseline(reports, baseline.reports, tolerance));
  }
  std::vector<std::string> notes = gaps_in(reports);
  const bool is_cut = std::any_of(reports.begin(), reports.end(), stopped_early);
  if (is_cut)
    notes.emplace_back("A trace stopped before its process ended, so the check cannot pass.");
  if (damaged) notes.emplace_back("A file is damaged, so the check cannot pass.");
  const bool all_hold = std::all_of(budgets.begin(), budgets.end(), std::mem_fn(&Budget::holds));
  const auto has_sites = [](const Report& each) { return !each.sites.empty(); };
  if (!all_hold && std::none_of(reports.begin(), reports.end(), has_sites))
    notes.emplace_back("Record with --backtrace to have the lines named.");
  const bool passed = all_hold && !damaged && !is_cut;
  print_budgets(budgets, notes, passed, options.json);
  return passed ? 0 : 1;
}

}  // namespace

Command check_command() {
  Command command{"check", "FILE...",
                  "Exit with 1 if an allocation failed, or a run broke a budget",
                  "run.json --max-peak 20G --baseline main.json"};
  auto options = std::make_shared<CheckOptions>();
  command.add("max-peak", "The most that any one process may have live, such as 8G",
              options->max_peak);
  command.add("after", "Live memory may not grow after this mark or time", options->after);
  command.add("max-growth", "Allow this much of that growth [0]", options->max_growth);
  command
      .add("baseline", "The files of an earlier run, whose peak this one's may not pass",
           options->baseline)
      .takes = Flag::Takes::kValues;
  command.add("tolerance", "Allow this much above that peak [5%]", options->tolerance);
  command.add("allow-failures", "For a program that recovers when it runs out of memory",
              options->allow_failures);
  command.add("json", "Answer in JSON", options->json);
  // An unset variable in a CI script must not turn a budget off.
  for (Flag& flag : command.flags) {
    if (flag.takes == Flag::Takes::kNothing) continue;
    flag.set = [set = flag.set, name = flag.name](const std::string& value) {
      if (value.empty()) throw Failure("--" + name + " has an empty value", kUsageStatus);
      set(value);
    };
  }
  command.run = [options](const Words& files) {
    if (options->after.empty() && !options->max_growth.empty())
      throw Failure("--max-growth needs --after, with a mark or a time", kUsageStatus);
    if (options->baseline.empty() && !options->tolerance.empty())
      throw Failure("--tolerance needs --baseline", kUsageStatus);
    options->files = without_repeats(files);
    options->baseline = without_repeats(options->baseline);
    return check(*options);
  };
  return command;
}

}  // namespace gpumem
