#include "core/calls/memory.h"

#include <algorithm>

namespace gpumem {
namespace {

constexpr Duration kPatienceForTidying = std::chrono::milliseconds(100);

}  // namespace

CUresult MemoryCalls::allocate_pitched(Forward forward, CUdeviceptr* result, size_t* pitch,
                                       size_t width, size_t height, unsigned element_size) {
  Context* context = registry.current_context();
  if (context == nullptr || pitch == nullptr || width > SIZE_MAX / 2 ||
      (element_size != 4 && element_size != 8 && element_size != 16)) {
    return forward();
  }
  const size_t row = round_up(width, context->device.properties.pitch_alignment);
  size_t bytes = 0;
  if (__builtin_mul_overflow(row, height, &bytes)) return forward();
  bool forwarded = false;
  const auto by_driver = [&] {
    forwarded = true;
    return forward();
  };
  GPUMEM_TRY(allocate<Call::kMallocPitch>(by_driver, result, bytes));
  if (!forwarded) *pitch = row;
  return CUDA_SUCCESS;
}

// Idle bytes count as free, since any call can have them.
CUresult MemoryCalls::get_info(Forward forward, size_t* free, size_t* total) {
  Context* context = registry.current_context();
  if (context == nullptr) return forward();
  Device& device = context->device;
  if (device.overdue_bytes() > 0) {
    ordering.skipped_waits.complete();
    reclaimer.finish_driver_frees(device, Reclaimer::Frees::kOutsidePools);
  }
  // Only the driver knows just how much of the card these take.
  for (Pool* pool : device.pools) {
    if (!pool->traits.kind.frees_on_stream && pool->idle_bytes() > 0)
      reclaimer.empty(*pool, Effort::kIfIdle);
  }
  if (registry.pinned.bounds.like_plain && registry.pinned.idle_page_tables() > 0)
    reclaimer.reclaim(registry.pinned, {}, Effort::kIfIdle);
  // Bytes that went back between the driver's answer and the count of idle ones would be in
  // neither.
  const Time deadline = now() + kPatienceForTidying;
  for (Backoff backoff;; backoff.pause()) {
    const unsigned tidyings = device.tidyings;
    GPUMEM_TRY(forward());
    if (free == nullptr) break;
    device.note_free_on_card(*free);
    // Which of an arena's idle bytes are on the host is not known here.
    const size_t idle =
        excess(device.sum(&Pool::spare_bytes), device.spilled) + device.pending.bytes();
    *free = std::min({*free + idle, device.total, device.quota_left()});
    if ((tidyings % 2 == 0 && tidyings == device.tidyings) || now() > deadline) break;
  }
  if (total != nullptr) *total = std::min(*total, device.limit.value_or(SIZE_MAX));
  return CUDA_SUCCESS;
}

}  // namespace gpumem
