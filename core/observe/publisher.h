// Gets the report and the trace out of the process: while it runs, and when it exits.
#pragma once

#include "core/base/function_ref.h"
#include "core/base/gate.h"
#include "core/observe/recorder.h"
#include "core/os/exit_thread.h"
#include "core/report/destination.h"

namespace gpumem {

// Its threads work inside the gate `working_`, which the last report closes.
class Publisher {
 public:
  // `recorder` may be null. `record_held` tells it what each device holds now. A snapshot has no
  // call sites.
  Publisher(const Settings& settings, Recorder* recorder, std::function<Report()> take_snapshot,
            std::function<void()> record_held);

  // Starts the threads that the settings call for. Callers exclude each other.
  void start();
  void finish();

 private:
  bool is_silent() const;
  void repeat(Duration longest_pause, FunctionRef<void(Duration)> wait, FunctionRef<void()> work);
  void report_while_running();
  void publish(Report& report, bool is_last);
  void save_state();
  void write_last_report();

  const Settings& settings_;
  Recorder* const recorder_;
  const std::function<Report()> take_snapshot_;
  const std::function<void()> record_held_;
  Destination destination_;
  std::string state_path_;  // Under `gpumem run`, which reports from it if the process is killed.
  std::optional<uint64_t> saved_calls_;
  Time next_save_{};
  bool started_ = false;
  Gate working_;
  Report last_report_;
  ExitThread exit_thread_;
};

}  // namespace gpumem
