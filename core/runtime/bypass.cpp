#include "core/runtime/bypass.h"

#include "core/base/system_calls.h"
#include "core/os/output.h"
#include "core/runtime/trim.h"

namespace gpumem {

void stop_pooling(std::string_view why) {
  const OwnSystemCalls own_calls;
  Runtime& process = runtime();
  // Another thread's unknown call must not go ahead until the first has made that safe.
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (process.pooling_stopped.exchange(true)) return;
  process.leave_fast_path();
  process.order.skipped_waits.forbid();
  process.order.skipped_waits.complete();
  for (Device& device : process.devices()) release_without_waiting(device);
  tidy_pinned(kEndOfTime);
  process.order.captures.assume_open_for_good();
  if (process.settings.backend() == Backend::kNone) return;
  warn(std::string(why) + ". To be safe, every allocation goes to the driver from now on.");
}

}  // namespace gpumem
