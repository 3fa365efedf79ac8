#include "tests/differential/interpreter.h"

#include <unistd.h>

#include <condition_variable>
#include <future>
#include <sstream>
#include <thread>
#include <utility>

#include "tests/differential/comparison.h"
#include "tests/differential/world.h"

namespace gpumem::differential {
namespace {

// Far longer than a step takes, even on a card that many processes share.
constexpr std::chrono::seconds kGatePatience{5};
constexpr std::chrono::seconds kHangPatience{20};
// The simulated driver says when a thread is blocked in it.
constexpr std::chrono::milliseconds kSimulatedPatience{500};

// One of the program's threads. It runs one task at a time, and ends when it is destroyed.
class Worker {
 public:
  ~Worker() {
    start({});
    thread_.join();
  }

  void start(std::packaged_task<void()> task) {
    const std::lock_guard lock(mutex_);
    task_ = std::move(task);
    changed_.notify_one();
  }

 private:
  std::packaged_task<void()> next_task() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return task_.has_value(); });
    return *std::exchange(task_, std::nullopt);
  }

  void serve() {
    for (auto task = next_task(); task.valid(); task = next_task()) task();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::packaged_task<void()>> task_;  // An empty task ends the thread.
  std::thread thread_{[this] { serve(); }};
};

bool takes_too_long(const std::future<void>& ended, const Driver& driver) {
  if (ended.wait_for(kSimulatedPatience) == std::future_status::ready) return false;
  if (driver.simulator != nullptr && driver.simulator->blocked_threads() > 0) return true;
  return ended.wait_for(kGatePatience) == std::future_status::timeout;
}

// Kernels print only "say" lines, and nothing else may print at all.
bool has_stray_output(const Driver& driver) {
  std::istringstream lines(driver.output());
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("say ")) return true;
  }
  return false;
}

}  // namespace

void interpret(const Program& program, Driver& driver) {
  FILE* transcript = driver.divert_output();
  const auto write_line = [&](const std::string& line) {
    std::fprintf(transcript, "%s\n", line.c_str());
    std::fflush(transcript);
  };
  World world(&driver, driver.devices);
  std::map<std::string, Worker> workers;
  for (const Step& step : program) {
    alarm(kHangPatience.count());
    bool skipped = false;
    std::packaged_task<void()> task([&] { skipped = world.take(step).has_value(); });
    const std::future<void> ended = task.get_future();
    workers[step.thread].start(std::move(task));
    if (takes_too_long(ended, driver) && driver.open_gate()) {
      write_line(kBlocked);
      _exit(0);
    }
    ended.wait();
    if (world.thread_must_end) workers.erase(step.thread);
    write_line(world.notes() + " " + (skipped ? kSkipped : kTaken));
  }
  driver.open_gate();
  write_line(has_stray_output(driver) ? "stray_output=yes" : "stray_output=no");
  alarm(kHangPatience.count());
  std::exit(0);
}

}  // namespace gpumem::differential
