#include "core/reclaim/rescue.h"

#include "core/base/cancellation.h"
#include "core/os/neighbours.h"

namespace gpumem {
namespace {

constexpr Duration kPatienceForNeighbour = std::chrono::seconds(1);

}  // namespace

void Rescue::release_at_once(Memory& memory) {
  reclaimer_.finish_driver_frees(memory);
  reclaimer_.reclaim(memory, {}, Effort::kIfIdle);
}

CUresult Rescue::recover(Forward attempt, Memory* memory, size_t bytes) {
  const NoCancellation no_cancellation;
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  if (settings_.forwards_all() || (memory != nullptr && bytes > memory->total)) return result;
  if (memory != nullptr && memory->on_host()) {
    // Mapping host memory takes device memory for page tables, so either kind may be short.
    reclaimer_.reclaim(*memory, {}, Effort::kWait);
    result = retry(attempt);
    if (result == CUDA_SUCCESS) memory->statistics.rescued.add();
    return result;
  }

  // `step` returns whether it may have freed anything.
  const auto works_after = [&](FunctionRef<bool(Device&)> step) {
    std::vector<Device*> helped;
    for (Device& each : registry_.devices()) {
      if ((memory == nullptr || memory == &each) && step(each)) helped.push_back(&each);
    }
    if (!helped.empty()) result = attempt();
    if (result == CUDA_SUCCESS) helped.front()->statistics.rescued.add();
    return result != CUDA_ERROR_OUT_OF_MEMORY;
  };
  const auto at_once = [&](Device& each) {
    release_at_once(each);
    if (bytes == 0) release_at_once(registry_.pinned);  // It may be host memory that is short.
    return true;
  };
  // The program's work may be waiting for this very call, so a wait for it comes last.
  const auto past_work = [&](Device& each) {
    ordering_.skipped_waits.complete();  // The driver may hold memory for work thought to be over.
    if (!could_fit(each, bytes)) return false;
    reclaimer_.finish_driver_frees(each);
    reclaimer_.reclaim(each, {}, Effort::kPastWork);
    return true;
  };
  const auto patiently = [&](Device& each) {
    if (!could_fit(each, bytes) || !is_worth_a_wait(each, bytes)) return false;
    reclaimer_.reclaim(each, {}, Effort::kWait);
    // Another thread may be half-way through handing back the very blocks that are needed.
    for (Backoff backoff; each.evictions > 0;) backoff.pause();
    return true;
  };
  const auto next_door = [](Device& each) { return ask_neighbours(each.properties.uuid); };

  // Other threads may be caching again meanwhile, and neighbours may make the request fit.
  if (works_after(at_once) || works_after(past_work) || works_after(patiently) ||
      works_after(next_door))
    return result;
  if (!works_after(patiently)) works_after(at_once);
  return result;
}

// Nothing unless the current context is on that device.
std::optional<size_t> Rescue::free_bytes(const Device& device) {
  const Context* context = registry_.current_context();
  size_t free = 0;
  size_t total = 0;
  const bool known = context != nullptr && &context->device == &device &&
                     driver.cuMemGetInfo(&free, &total) == CUDA_SUCCESS;
  return known ? std::optional(free) : std::nullopt;
}

// Plain CUDA would have released what the program has freed by cudaFree or has waited for. Frees
// that are still on their streams are worth a wait only if the card is known to be short of them.
bool Rescue::is_worth_a_wait(Device& device, size_t bytes) {
  return device.cached + device.evictions + device.pending.bytes() + device.overdue_bytes() > 0 ||
         device.driver_pool ||
         bytes + Chunks::kLargest > free_bytes(device).value_or(bytes > 0 ? 0 : SIZE_MAX);
}

// A request that cannot fit anyway must fail at once, not behind a kernel that may never end.
bool Rescue::could_fit(Device& device, size_t bytes) {
  const std::optional<size_t> known = free_bytes(device);
  if (!known) return true;
  const size_t free = *known;
  const size_t overdue = std::min(device.overdue_bytes(), excess(device.total - free, device.held));
  return device.evictions > 0 ||
         bytes <= free + overdue + device.releasable_bytes() + device.arena.free_bytes();
}

void Rescue::help_neighbour(Device& device) {
  release_at_once(device);
  if (device.releasable_bytes() == 0 || ordering_.captures.gate(device.properties.ordinal).closed())
    return;
  const Time deadline = now() + kPatienceForNeighbour;
  LaunchGate& launches = ordering_.activity.launch_gate();
  if (launches.close(deadline)) {
    for (Context* context : registry_.contexts(device)) {
      bool idle = false;
      while (!(idle = reclaimer_.users_are_idle(device, *context)) && now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      device.pending.drain();
      if (idle) reclaimer_.reclaim(device, {.only = context}, Effort::kWait);
      if (idle && device.driver_pool) context->synchronize();
    }
    reclaimer_.reclaim(device, {}, Effort::kQuick);
  }
  launches.open();
}

size_t Rescue::release_on_request() {
  size_t released = 0;
  const auto release = [&](Memory& memory) {
    const size_t before = memory.held;
    release_at_once(memory);
    if (!ordering_.captures.any_open()) reclaimer_.reclaim(memory, {}, Effort::kWait);
    released += excess(before, memory.held);
  };
  for (Device& device : registry_.devices()) release(device);
  release(registry_.pinned);
  return released;
}

}  // namespace gpumem
