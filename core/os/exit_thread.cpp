#include "core/os/exit_thread.h"

#include "core/base/time.h"
#include "core/os/thread.h"

namespace gpumem {
namespace {

constexpr Duration kPatienceForLocks = std::chrono::seconds(2);
constexpr Duration kPatienceForWriting = std::chrono::seconds(60);

}  // namespace

void ExitThread::prepare() {
  prepared_ = start_quiet_thread("gpumem-exit", "", [this, asked = asked_.get_future().share()] {
    asked.wait();
    work();
  });
}

ExitThread::Outcome ExitThread::run() {
  if (prepared_) {
    asked_.set_value();
  } else if (!start_quiet_thread("gpumem-exit", "", [this] { work(); })) {
    work();
  }
  const auto ends_within = [&](Duration limit) {
    return outcome_.wait_for(limit) == std::future_status::ready;
  };
  if (!ends_within(kPatienceForLocks) && !has_read_) return Outcome::kLocked;
  return ends_within(kPatienceForWriting) ? outcome_.get() : Outcome::kTooSlow;
}

void ExitThread::work() {
  Outcome outcome = Outcome::kDone;
  try {
    read_();
    has_read_ = true;
    write_();
  } catch (const std::exception&) {
    outcome = Outcome::kOutOfMemory;
  }
  done_.set_value(outcome);
}

}  // namespace gpumem
