#include "core/spill/device_spill.h"

#include <fmt/format.h>

#include "core/base/text.h"
#include "core/os/output.h"

namespace gpumem {
namespace {

constexpr Duration kBetweenLooksAtCard = std::chrono::milliseconds(20);
// A job that has spilled may make no more calls, and its trace must still show for how long.
constexpr uint64_t kNanosecondsBetweenReminders = 1'000'000'000;

uint64_t nanoseconds_now() { return now().time_since_epoch().count(); }

}  // namespace

size_t DeviceSpill::room_under_limit() const {
  return device.limit ? excess(*device.limit, excess(device.held_on_card(), device.managed))
                      : SIZE_MAX;
}

// Asking the driver takes microseconds, so far from full its last answer will do.
size_t DeviceSpill::room_on_card(size_t wanted) {
  size_t free = device.free_on_card();
  const Duration::rep time = coarse_now().time_since_epoch().count();
  if (time >= next_look_ || free < wanted + device.total / 16) {
    const std::vector<Context*> contexts = registry_.contexts(device);
    const ContextScope scope(contexts.empty() ? current_context_handle() : contexts[0]->handle());
    const RelaxedCapture relaxed;
    size_t total = 0;
    if (!contexts.empty() && driver.cuMemGetInfo(&free, &total) == CUDA_SUCCESS)
      device.note_free_on_card(free);
    next_look_ = time + kBetweenLooksAtCard.count();
  }
  return std::min(excess(free, headroom()), room_under_limit());
}

CUresult DeviceSpill::take(size_t bytes, Handle& pages) {
  GPUMEM_TRY(pages_.take(device.properties, bytes, pages));
  device.spilled += bytes;
  last_spill = now().time_since_epoch().count();
  return CUDA_SUCCESS;
}

void DeviceSpill::give_back(size_t bytes, Handle pages) {
  device.spilled -= bytes;
  pages_.give_back(device.properties, bytes, pages);
}

void DeviceSpill::tell(bool has_spilled) {
  const size_t card = device.limit.value_or(device.total);
  size_t spilled = 0;
  bool is_first = false;
  {
    const Lock lock(mutex_);
    spilled =
        has_spilled ? device.spilled.load() : std::min<size_t>(device.spilled, tally_.use.bytes);
    const uint64_t time = nanoseconds_now();
    const bool reminds =
        spilled > 0 && time - tally_.last_nanoseconds >= kNanosecondsBetweenReminders;
    if (spilled == tally_.use.bytes && !reminds) return;
    is_first = tally_.use.peak_bytes == 0;
    tally_.note(time, spilled, card);
  }
  device.tell(observer_, device.event(Record::kSpill, {}, nullptr, card, spilled));
  if (!is_first) return;
  warn(fmt::format(
      "device {} {}, so {} went to host memory, where kernels reach it far more slowly. "
      "GPUMEM_SPILL allows {}.",
      device.properties.ordinal, device.limit ? "is at GPUMEM_LIMIT or full" : "is full",
      readable_bytes(spilled), readable_bytes(device.bounds.spill)));
}

SpillUse DeviceSpill::use() {
  const Lock lock(mutex_);
  return tally_.until(nanoseconds_now());
}

}  // namespace gpumem
