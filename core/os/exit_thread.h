// The thread that makes the last report.
#pragma once

#include <atomic>
#include <functional>
#include <future>

namespace gpumem {

// The thread that calls exit() cannot do it. Its stack may be small, and if it is in a signal
// handler, it may have interrupted itself inside one of gpumem's locks or malloc's. So it only
// waits, with a limit, and calls malloc at no point.
class ExitThread {
 public:
  enum class Outcome { kDone, kLocked, kTooSlow, kOutOfMemory };

  // `read` takes gpumem's locks and is quick. `write` follows it, and may take seconds.
  ExitThread(std::function<void()> read, std::function<void()> write)
      : read_(std::move(read)), write_(std::move(write)) {}

  // Starts the thread ahead of time, since starting one calls malloc.
  void prepare();

  // Once only.
  Outcome run();

 private:
  void work();

  const std::function<void()> read_;
  const std::function<void()> write_;
  std::promise<void> asked_;
  std::promise<Outcome> done_;
  std::shared_future<Outcome> outcome_ = done_.get_future().share();
  std::atomic<bool> has_read_{false};
  std::atomic<bool> prepared_{false};
};

}  // namespace gpumem
