#include "core/observe/publisher.h"

#include <fmt/format.h>

#include "core/base/system_calls.h"
#include "core/os/output.h"
#include "core/os/thread.h"

namespace gpumem {
namespace {

// Short at first, for programs that crash early.
constexpr Duration kFirstPause = std::chrono::milliseconds(2);
constexpr Duration kLongestPause = std::chrono::milliseconds(250);
constexpr Duration kPatienceForReport = std::chrono::seconds(10);
// As a multiple of the time that it took, which for a million call sites is seconds.
constexpr int kRestAfterSaving = 10;

Duration thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return duration_of(time);
}

}  // namespace

Publisher::Publisher(const Settings& settings, Recorder* recorder,
                     std::function<Report()> take_snapshot, std::function<void()> record_held)
    : settings_(settings),
      recorder_(recorder),
      take_snapshot_(std::move(take_snapshot)),
      record_held_(std::move(record_held)),
      destination_(settings, expand_path(settings.report.path)),
      exit_thread_([this] { last_report_ = take_snapshot_(); }, [this] { write_last_report(); }) {
  const char* folder = std::getenv(kRunFolderVariable);
  if (folder != nullptr && settings.report.kind != ReportTarget::Kind::kOff) {
    state_path_ = fmt::format("{}/{}.json", folder, getpid());
  }
}

void Publisher::start() {
  if (std::exchange(started_, true) || is_silent()) return;
  exit_thread_.prepare();
  // Two threads, since naming a report's call sites can take longer than a flush may wait.
  if (recorder_ != nullptr) {
    start_quiet_thread(
        "gpumem-trace", settings_.trace.empty() ? "" : "the trace will not be flushed", [this] {
          repeat(
              kLongestPause, [this](Duration pause) { recorder_->wait_for_events(pause); },
              [this] {
                record_held_();
                recorder_->flush();
              });
        });
  }
  if (!settings_.report_interval && state_path_.empty()) return;
  start_quiet_thread("gpumem-report", "no report will be written before exit",
                     [this] { report_while_running(); });
}

void Publisher::finish() {
  if (is_silent()) return;
  const OwnSystemCalls own;
  switch (exit_thread_.run()) {
    case ExitThread::Outcome::kDone: return;
    case ExitThread::Outcome::kLocked:
      return write_to_stderr(
          "gpumem: no report: exit() interrupted an allocation, as from a signal handler.\n");
    case ExitThread::Outcome::kTooSlow:
      return write_to_stderr("gpumem: no report: writing it took too long.\n");
    case ExitThread::Outcome::kOutOfMemory:
      return write_to_stderr("gpumem: no report, as the host is out of memory\n");
  }
}

void Publisher::write_last_report() {
  const bool alone = working_.close(now() + kPatienceForReport);
  if (recorder_) recorder_->finish(last_report_.notes);
  if (alone) publish(last_report_, true);
  if (!state_path_.empty()) unlink(state_path_.c_str());
}

bool Publisher::is_silent() const {
  return settings_.report.kind == ReportTarget::Kind::kOff && !recorder_;
}

void Publisher::repeat(Duration longest_pause, FunctionRef<void(Duration)> wait,
                       FunctionRef<void()> work) {
  for (Duration pause = kFirstPause;; pause = std::min(2 * pause, longest_pause)) {
    wait(pause);
    const Gate::Pass working(working_);
    if (!working) return;
    try {
      work();
    } catch (const std::bad_alloc&) {
      continue;
    }
  }
}

void Publisher::report_while_running() {
  const Duration interval = settings_.report_interval.value_or(kLongestPause);
  Time next_report = now() + interval;
  const auto sleep = [](Duration pause) { std::this_thread::sleep_for(pause); };
  repeat(std::min(interval, kLongestPause), sleep, [&] {
    if (settings_.report_interval && now() >= next_report) {
      Report report = take_snapshot_();
      publish(report, false);
      next_report = now() + interval;
      saved_calls_.reset();  // The state has the file's name.
    }
    if (!state_path_.empty()) save_state();
  });
}

void Publisher::publish(Report& report, bool is_last) {
  if (settings_.report.kind == ReportTarget::Kind::kOff) return;
  if (recorder_ != nullptr) report.sites = recorder_->sites();
  report.resolve_sites();
  destination_.deliver(report, is_last);
}

void Publisher::save_state() {
  if (now() < next_save_) return;
  Report report = take_snapshot_();
  uint64_t calls = report.pinned.allocations + report.pinned.frees;
  for (const MemoryReport& device : report.devices)
    calls += device.allocations + device.frees + device.failures;
  if (std::exchange(saved_calls_, calls) == calls) return;
  const Duration began = thread_time();
  if (recorder_ != nullptr) report.sites = recorder_->sites();
  if (settings_.report.kind == ReportTarget::Kind::kFile)
    report.settings["GPUMEM_REPORT"] = destination_.path();
  if (destination_.has_file()) report.settings[kOwnsFile] = "1";
  write_file(state_path_, to_json_text(report));
  // In processor time, so that a busy machine does not make the state any older.
  next_save_ = now() + (thread_time() - began) * kRestAfterSaving;
}

}  // namespace gpumem
