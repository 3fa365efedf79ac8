#include "core/reclaim/rescue.h"

#include "core/base/cancellation.h"
#include "core/driver/scopes.h"
#include "core/os/neighbours.h"

namespace gpumem {
namespace {

constexpr Duration kPatienceForNeighbour = std::chrono::seconds(1);
constexpr size_t kNearlyFull = 128 * kMiB;
// The driver calls these last bytes of the card free, but may not hand them out.
constexpr size_t kKeptBack = 2 * kDriverPage;

}  // namespace

void Rescue::release_at_once(Memory& memory) {
  reclaimer_.finish_driver_frees(memory);
  reclaimer_.reclaim(memory, {}, Effort::kIfIdle);
}

size_t Rescue::prepare_for(Device& device, size_t bytes) {
  // Asking the driver costs as much as a small block, so far from full its last answer will do.
  const bool is_small = bytes <= kLargestPacked;
  if (is_small && (device.free_on_card() >= kNearlyFull || device.idle_bytes() == 0))
    return SIZE_MAX;
  const RelaxedCapture relaxed;
  std::optional<size_t> free = free_bytes(device);
  if (!free) return SIZE_MAX;
  device.note_free_on_card(*free);
  const size_t pages = round_up(bytes, kDriverPage);
  if (pages + kKeptBack > *free && pages <= *free + device.sum(&Pool::spare_bytes)) {
    const size_t held = device.held;
    const size_t to_keep = excess(held, excess(pages, *free) + Chunks::kLargest);
    // A small block may fit in a page that is there, and a release past work can get stuck.
    reclaimer_.reclaim(device, {.amount = Goal::Amount::kDownTo, .bytes = to_keep},
                       is_small ? Effort::kIfIdle : Effort::kPastWork);
    const size_t released = excess(held, device.held);
    *free += released;
    if (released > 0 && pages <= *free) device.statistics.rescued.add();
  }
  return excess(*free, pages + kKeptBack);
}

CUresult Rescue::recover(Forward attempt, Memory* memory, size_t bytes, bool may_wait) {
  const NoCancellation no_cancellation;
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  if (settings_.forwards_all() || (memory != nullptr && bytes > memory->total)) return result;
  for (Context* context : registry_.contexts())  // It may be in either memory.
    reclaimer_.empty(context->managed_cache, Effort::kIfIdle);
  if (memory != nullptr && memory->on_host()) {
    // Mapping host memory takes device memory for page tables, so either kind may be short.
    reclaimer_.reclaim(*memory, {}, Effort::kWait);
    result = retry(attempt);
    if (result == CUDA_SUCCESS) memory->statistics.rescued.add();
    return result;
  }

  // If neither this process nor its neighbours can make it fit, all keep their caches.
  if (Device* device =
          memory == nullptr ? nullptr : registry_.device(static_cast<CUdevice>(memory->device))) {
    const size_t missing = shortfall(*device, bytes);
    if (missing > 0 &&
        ask_neighbours({device->properties.uuid, missing, NeighbourRequest::Kind::kCouldGive})
                .value_or(0) < missing)
      return attempt();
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
  // With a chunk to spare, for the driver's rounding and the arena's.
  const auto lacking = [&](Device& each) {
    const std::optional<size_t> free = bytes == 0 ? std::nullopt : free_bytes(each);
    return free ? excess(bytes, *free) + Chunks::kLargest : SIZE_MAX;
  };
  const auto just_enough = [&](Device& each) {
    const size_t to_keep = excess(each.held, lacking(each));
    if (to_keep > 0)
      reclaimer_.reclaim(each, {.amount = Goal::Amount::kDownTo, .bytes = to_keep},
                         Effort::kIfIdle);
    return to_keep > 0 && each.held <= to_keep;
  };
  const auto at_once = [&](Device& each) {
    release_at_once(each);
    // It may be host memory that is short, or addresses.
    if (bytes == 0 || each.is_short_of_addresses()) release_at_once(registry_.pinned);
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
    if (!may_wait || !could_fit(each, bytes)) return false;
    // Idle pinned blocks take addresses, and room on the card for their page tables.
    const bool pinned_helps =
        (each.is_short_of_addresses() && registry_.pinned.cached_bytes() > 0) ||
        (bytes > 0 && registry_.pinned.idle_page_tables() > 0 && each.releasable_bytes() == 0);
    if (pinned_helps) reclaimer_.reclaim(registry_.pinned, {}, Effort::kWait);
    if (!is_worth_a_wait(each, bytes)) return pinned_helps;
    reclaimer_.reclaim(each, {}, Effort::kWait);
    // Another thread may be half-way through handing back the very blocks that are needed.
    for (Backoff backoff; each.evictions > 0;) backoff.pause();
    return true;
  };
  const auto next_door = [&](Device& each) {
    return ask_neighbours({each.properties.uuid, lacking(each)}).has_value();
  };

  // Other threads may be caching again meanwhile, and neighbours may make the request fit.
  if (works_after(just_enough) || works_after(at_once) || works_after(past_work) ||
      works_after(patiently) || works_after(next_door))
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
  return device.cached_bytes() + device.evictions + device.pending.bytes() +
                 device.overdue_bytes() >
             0 ||
         device.driver_pool ||
         bytes + Chunks::kLargest > free_bytes(device).value_or(bytes > 0 ? 0 : SIZE_MAX);
}

// What the request would still lack with all idle bytes given back. One that cannot fit anyway must
// fail at once, not behind a kernel that may never end.
size_t Rescue::shortfall(Device& device, size_t bytes) {
  const std::optional<size_t> free = free_bytes(device);
  if (!free || device.evictions > 0) return 0;
  const size_t overdue =
      std::min(device.overdue_bytes(), excess(device.total - *free, device.held_on_card()));
  size_t idle = device.pending.bytes() + registry_.pinned.idle_page_tables();
  for (Pool* pool : device.pools) {
    // An arena can use its fragments itself, and counting its whole chunks takes long.
    const bool is_arena =
        pool->context == nullptr && pool->traits.backing == Pool::Backing::kMapping;
    idle += is_arena ? static_cast<Arena*>(pool)->free_bytes() : pool->releasable_bytes();
  }
  return excess(bytes, *free + overdue + idle);
}

size_t Rescue::help_neighbour(Device& device, const NeighbourRequest& request) {
  if (settings_.forwards_all()) return 0;
  const auto could_give = [&] {
    return excess(device.releasable_bytes(), device.spilled) + device.overdue_bytes();
  };
  if (request.kind == NeighbourRequest::Kind::kCouldGive) return could_give();
  size_t given = 0;
  for (const Time end = now() + kPatienceForNeighbour; given < request.bytes && now() < end;) {
    reclaimer_.finish_driver_frees(device);
    const size_t before = device.held;
    const size_t to_keep = excess(before, request.bytes - given);
    reclaimer_.reclaim(
        device, {Goal::Amount::kDownTo, kEndOfTime, nullptr, to_keep, now() + Reclaimer::kSlice},
        Effort::kPastWork);
    given += excess(before, device.held);
    if (device.sum(&Pool::spare_bytes) + device.cached_bytes() + device.pending.bytes() == 0) break;
    std::this_thread::sleep_for(Reclaimer::kSlice / 4);
  }
  return given;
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
