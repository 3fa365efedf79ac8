#include "tests/differential/search.h"

#include <atomic>
#include <chrono>
#include <future>
#include <iostream>
#include <mutex>

#include "tests/differential/loops.h"
#include "tests/differential/shrinker.h"

namespace gpumem::differential {
namespace {

class Deadline {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}
  bool has_passed() const { return std::chrono::steady_clock::now() - start_ > seconds_; }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::duration<double> seconds_;
};

// Calls `work` with 0, 1, 2 and so on, from several threads. Each ends when it gets false.
void in_parallel(unsigned jobs, const std::function<bool(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> threads(jobs);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      while (work(next++)) {
      }
    });
  }
  for (auto& thread : threads) thread.get();
}

Program steps_up_to(const Program& program, const Transcript& reference, size_t last) {
  Program kept;
  for (size_t i = 0; i < program.size() && i <= last; ++i) {
    // A skipped step stays if it made a context or a stream on the way.
    if (i == last || words_of(reference[i]).front() != kSkipped) kept.push_back(program[i]);
  }
  return kept;
}

// When memory is compared, the reference's peak decides the subject's room.
Run run_subject(const Plan& plan, const Program& program, const Transcript& reference) {
  Side side = plan.subject;
  side.room = static_cast<size_t>(plan.room_share * static_cast<double>(room_for(reference)));
  return run(side, program);
}

// Runs both sides, and makes this the finding's case if it shows the same kind of difference.
bool shows(const Plan& plan, const Program& program, Finding& finding) {
  std::future<Run> running;
  if (!plan.subject.measures_memory)
    running = std::async(std::launch::async, run, plan.subject, program);
  const Transcript reference = run(plan.reference, program).transcript;
  const Run subject = running.valid() ? running.get() : run_subject(plan, program, reference);
  for (const Difference& difference : compare(program, reference, subject.transcript)) {
    if (difference.kind != finding.difference.kind) continue;
    finding.program = steps_up_to(program, reference, difference.step);
    finding.difference = difference;
    finding.errors = subject.errors;
    return true;
  }
  return false;
}

// mutex_ guards results_ while programs run. After that each finding belongs to one thread.
class Search {
 public:
  explicit Search(const Plan& plan) : plan_(plan) {
    auto subject = std::async(std::launch::async, describe, plan.subject);
    const Machine first = describe(plan.reference);
    const Machine second = subject.get();
    machine_ = {std::min(first.devices, second.devices), first.runs_graphs && second.runs_graphs};
  }

  Results finish() {
    const Deadline searching(plan_.seconds);
    in_parallel(plan_.jobs, [&](size_t number) {
      if (number >= (plan_.only ? 1 : plan_.programs) || searching.has_passed()) return false;
      try_seed(plan_.seed + number);
      return true;
    });
    const Deadline rehearsing(plan_.shrink_seconds);
    for_each_finding([&](Finding& finding) { confirm(finding, rehearsing); });
    const Deadline shrinking(plan_.shrink_seconds);
    for_each_finding([&](Finding& finding) {
      if (finding.confirmed && !finding.is_shrunk) shorten(plan_, finding, shrinking);
      finding.confirmed = finding.confirmed && is_steady(finding);
    });
    return results_;
  }

 private:
  void for_each_finding(const std::function<void(Finding&)>& work) {
    in_parallel(plan_.jobs, [&](size_t number) {
      if (number >= results_.findings.size()) return false;
      work(std::next(results_.findings.begin(), number)->second);
      return true;
    });
  }

  void try_seed(uint64_t seed) {
    const Program program = program_for(plan_, seed, machine_);
    const Transcript reference = run(plan_.reference, program).transcript;
    const Run subject = run_subject(plan_, program, reference);
    const std::lock_guard lock(mutex_);
    ++results_.programs;
    for (size_t i = 0; i < std::min(program.size(), reference.size()); ++i) {
      if (reference[i].ends_with(kTaken)) ++results_.steps_taken[program[i].kind];
    }
    if (ended_early(reference)) {
      const size_t last = reference.size() - 1;
      const std::string where = last < program.size() ? program[last].kind : "exit";
      results_.early_ends.emplace(where + ": " + reference.back(), seed);
    }
    for (const Difference& difference : compare(program, reference, subject.transcript)) {
      Finding& finding = results_.findings[difference.kind];
      const Program start = steps_up_to(program, reference, difference.step);
      if (finding.times == 0) {
        std::cerr << "To be confirmed: seed " << seed << ", step " << difference.step << ": "
                  << difference.kind << "\n";
      }
      if (++finding.times == 1 || start.size() < finding.program.size())
        finding = {seed, finding.times, start, difference, subject.errors, false, false};
    }
  }

  // A process takes a second on a GPU, and no less when several start at once. So a case is shrunk
  // on the simulated driver if it shows there, and the real one is asked only about the result.
  void confirm(Finding& finding, const Deadline& deadline) const {
    if (!plan_.simulator.empty()) {
      Plan rehearsal = plan_;
      rehearsal.reference.driver = rehearsal.subject.driver = plan_.simulator;
      Finding simulated = finding;
      if (shows(rehearsal, finding.program, simulated)) {
        shorten(rehearsal, simulated, deadline);
        finding.confirmed = shows(plan_, simulated.program, finding);
        finding.is_shrunk = finding.confirmed && !deadline.has_passed();
      }
    }
    for (int tries = 0; tries < 2 && !finding.confirmed; ++tries)
      finding.confirmed = shows(plan_, finding.program, finding);
  }

  // Whether the reference gives the same answer each time. If not, the case has a race.
  bool is_steady(const Finding& finding) const {
    // A peak varies a little, so it need only be near.
    const auto is_expected = [&](const std::string& line) {
      const std::string& expected = finding.difference.expected;
      return line == expected ||
             (plan_.reference.measures_memory && compare({}, {expected}, {line}).empty() &&
              compare({}, {line}, {expected}).empty());
    };
    for (int tries = 0; tries < 2; ++tries) {
      const Transcript again = run(plan_.reference, finding.program).transcript;
      if (std::none_of(again.begin() + std::min(again.size(), finding.program.size() - 1),
                       again.end(), is_expected))
        return false;
    }
    return true;
  }

  void shorten(const Plan& plan, Finding& finding, const Deadline& deadline) const {
    const bool can_predict = reaches_last_step(finding.program, machine_);
    const Trial trial = [&](const Program& candidate) -> std::optional<Program> {
      if (can_predict && !reaches_last_step(candidate, machine_)) return std::nullopt;
      if (!shows(plan, candidate, finding)) return std::nullopt;
      return finding.program;
    };
    shrink(finding.program, trial, [&] { return deadline.has_passed(); });
  }

  const Plan& plan_;
  Machine machine_;
  std::mutex mutex_;
  Results results_;
};

}  // namespace

Program program_for(const Plan& plan, uint64_t seed, const Machine& machine) {
  if (plan.only) return *plan.only;
  return plan.subject.measures_memory ? generate_loops(seed, plan.steps)
                                      : generate(seed, plan.steps, machine);
}

Run run_subject(const Plan& plan, const Program& program) {
  if (!plan.subject.measures_memory) return run(plan.subject, program);
  return run_subject(plan, program, run(plan.reference, program).transcript);
}

Results search(const Plan& plan) { return Search(plan).finish(); }

}  // namespace gpumem::differential
