#include "tools/cli/last_states.h"

#include "core/os/identity.h"
#include "core/os/neighbours.h"
#include "core/os/output.h"
#include "core/report/destination.h"
#include "core/settings/parser.h"
#include "tools/analysis/page.h"
#include "tools/cli/child.h"
#include "tools/cli/output_file.h"

namespace gpumem {
namespace {

void report_last_state(Report report) {
  const bool owns_file = report.settings.erase(kOwnsFile) > 0;
  std::vector<std::string> entries;
  for (const auto& [variable, value] : report.settings)
    entries.emplace_back(variable).append("=").append(value);
  const Settings settings = parse_settings(pointers_to(entries).data()).settings;
  report.resolve_sites();
  report.state = kKilled;
  report.notes.emplace_back(
      "The process ended without a report. This is its last state that was saved.");
  Destination destination(settings, settings.report.path);
  if (owns_file) destination.adopt_file();
  destination.deliver(report);
}

}  // namespace

void LastStates::listen() {
  thread_ = std::thread([this] {
    while (std::optional<RunListener::Message> message = listener_.next()) {
      const std::lock_guard lock(mutex_);
      has_heard_any_ = true;
      message->state.empty() ? void(states_.erase(message->pid))
                             : void(states_[message->pid] = std::move(message->state));
    }
  });
}

void LastStates::stop() {
  listener_.stop();
  if (thread_.joinable()) thread_.join();
}

void LastStates::report_for_the_dead(Time deadline) {
  const auto is_gone = [](pid_t pid) { return state_of_process(pid) == ProcessState::kGone; };
  // Meanwhile one of them may make its own report after all.
  const auto any_is_dying = [&] {
    const std::lock_guard lock(mutex_);
    return std::any_of(states_.begin(), states_.end(),
                       [&](const auto& each) { return !is_gone(each.first); });
  };
  while (now() < deadline && any_is_dying())
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  stop();
  for (const auto& [pid, state] : states_) {
    if (is_gone(pid)) report_last_state(from_json_text(state));
  }
  if (!states_.empty()) clear_dead_neighbours();
}

void LastStates::write_page(const std::string& path) {
  stop();
  if (states_.empty()) return;
  PageWriter page(states_.size());
  std::vector<Report> reports;
  for (const auto& [pid, state] : states_) {
    Report& report = reports.emplace_back(from_json_text(state));
    report.notice_death();
    page.add_report(report);
  }
  page.end_run(path);
  std::error_code ignored;
  if (const auto name = name_to_keep_as(std::filesystem::weakly_canonical(path, ignored)))
    std::filesystem::copy_file(path, *name, std::filesystem::copy_options::overwrite_existing,
                               ignored);
  try {
    write_output(path, [&](std::FILE* out) { page.write(out); });
  } catch (const std::exception& error) {
    Report all = merge_reports(std::move(reports));
    all.resolve_sites();
    warn(std::string(error.what()) + ". Here is the report as text instead.");
    write_to_stderr(to_text(all));
  }
}

}  // namespace gpumem
