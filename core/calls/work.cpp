#include "core/calls/work.h"

#include <algorithm>
#include <functional>
#include <span>

#include "core/base/system_calls.h"
#include "core/os/output.h"

namespace gpumem {

CUresult WorkCalls::launch(Forward forward) {
  return retry([&] { return launch_once(forward); });
}

void WorkCalls::share_events_of(const CUlaunchConfig* config) {
  if (config == nullptr || config->attrs == nullptr) return;
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    // For good, since a graph may record it too, if this launch is captured.
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT)
      registry.events.share(attribute.value.programmaticEvent.event);
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
      registry.events.share(attribute.value.launchCompletionEvent.event);
  }
}

CUresult WorkCalls::make_context_wait(Forward forward, CUevent event) {
  constexpr Duration kPatience = std::chrono::milliseconds(20);
  ordering.program_waits_on_contexts = true;
  const std::vector<Context*> contexts = registry.contexts();
  const Time start = now();
  while (!ordering.captures.any_open() && now() - start < kPatience &&
         std::any_of(contexts.begin(), contexts.end(), std::mem_fn(&Context::look_is_unfinished))) {
    const CUresult result = driver.cuEventQuery(event);
    if (result == CUDA_SUCCESS) return result;
    if (result != CUDA_ERROR_NOT_READY) break;
  }
  return launch_on_any_stream(forward);
}

void WorkCalls::stop_pooling(std::string_view why) {
  const OwnSystemCalls own_calls;
  // Another thread's unknown call must not go ahead until the first has made that safe.
  static constinit Mutex<Rank::kBypass> mutex;
  const Lock lock(mutex);
  if (ordering.pooling_stopped.exchange(true)) return;
  ordering.off_fast_path = true;
  ordering.skipped_waits.forbid();
  ordering.skipped_waits.complete();
  for (Device& device : registry.devices()) rescue.release_at_once(device);
  rescue.release_at_once(registry.pinned);
  ordering.captures.assume_open_for_good();
  if (settings.forwards_all()) return;
  warn(std::string(why) + ". To be safe, every allocation goes to the driver from now on.");
}

}  // namespace gpumem
