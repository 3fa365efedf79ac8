#include "core/runtime/out_of_memory.h"

#include "core/base/cancellation.h"
#include "core/os/neighbours.h"
#include "core/runtime/trim.h"

namespace gpumem {
namespace {

// A request that cannot fit anyway must fail at once, not behind a kernel that may never end.
bool could_fit(Device& device, size_t bytes) {
  const Context* context = runtime().current_context();
  size_t free = 0;
  size_t total = 0;
  if (context == nullptr || &context->device != &device ||
      driver.cuMemGetInfo(&free, &total) != CUDA_SUCCESS) {
    return true;
  }
  const size_t overdue =
      std::min(device.overdue_bytes(), excess(total - free, device.account.held));
  return device.account.evictions > 0 ||
         bytes <= free + overdue + device.releasable_bytes() + device.arena.idle_bytes();
}

}  // namespace

CUresult rescue(Device* device, size_t bytes, Forward attempt) {
  const NoCancellation no_cancellation;
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  if (runtime().settings.backend() == Backend::kNone) return result;
  if (device != nullptr && bytes > device->account.total) return result;

  // The driver may hold memory for work that is thought to be over.
  runtime().order.skipped_waits.complete();

  // `step` returns whether it may have freed anything.
  const auto works_after = [&](FunctionRef<bool(Device&)> step) {
    std::vector<Device*> helped;
    for (Device& each : runtime().devices()) {
      if ((device == nullptr || device == &each) && step(each)) helped.push_back(&each);
    }
    if (!helped.empty()) result = attempt();
    if (result == CUDA_SUCCESS) helped.front()->account.statistics.rescued.add();
    return result != CUDA_ERROR_OUT_OF_MEMORY;
  };
  const auto quickly = [&](Device& each) {
    release_without_waiting(each);
    if (bytes == 0) tidy_pinned(kEndOfTime);  // It may be host memory that is short.
    return true;
  };
  const auto past_work = [&](Device& each) {
    return could_fit(each, bytes) && release_past_running_work(each);
  };
  const auto patiently = [&](Device& each) {
    if (!could_fit(each, bytes)) return false;
    release_all(each);
    // Another thread may be half-way through handing back the very blocks that are needed.
    for (Backoff backoff; each.account.evictions > 0;) backoff.pause();
    return true;
  };
  const auto next_door = [](Device& each) { return ask_neighbours(each.properties.uuid); };

  // Other threads may be caching again meanwhile, and neighbours may make the request fit.
  if (works_after(quickly) || works_after(past_work) || works_after(patiently) ||
      works_after(next_door))
    return result;
  if (!works_after(patiently)) works_after(quickly);
  return result;
}

CUresult retry_out_of_pinned_memory(Forward attempt) {
  // Mapping host memory takes device memory for page tables, so either kind may be short.
  CUresult result = attempt();
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  release_all_pinned();
  result = retry_on_any_device(attempt);
  if (result == CUDA_SUCCESS) runtime().pinned.statistics.rescued.add();
  return result;
}

}  // namespace gpumem
