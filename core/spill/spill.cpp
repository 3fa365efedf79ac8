#include "core/spill/spill.h"

#include <algorithm>

#include "core/base/system_calls.h"
#include "core/callers/framework_pools.h"

namespace gpumem {
namespace {

// In a job that keeps spilling, what came back would only push something else out.
constexpr Duration kQuietBeforeMoving = std::chrono::milliseconds(500);
constexpr Duration kBetweenMoves = std::chrono::milliseconds(10);
constexpr size_t kSmallestMovableSegment = 4 * Chunks::kLargest;
constexpr Duration kLongestMove = std::chrono::milliseconds(20);

Duration::rep ticks(Time time) { return time.time_since_epoch().count(); }

}  // namespace

DeviceSpill& Spill::of(Device& device) {
  const auto find = [&]() -> DeviceSpill* {
    for (DeviceSpill& each : devices_) {
      if (&each.device == &device) return &each;
    }
    return nullptr;
  };
  if (DeviceSpill* known = find()) return *known;
  const Lock lock(mutex_);
  if (DeviceSpill* made_meanwhile = find()) return *made_meanwhile;
  return devices_.emplace_front(device, registry_, pages_, observer_);
}

CUresult Spill::serve(Device& device, size_t bytes, bool pool_may_retry,
                      FunctionRef<CUresult(Overflow&)> attempt) {
  const OwnSystemCalls own;
  DeviceSpill& spill = of(device);
  if (lets_failure_through(pool_may_retry)) {
    if (calling_pool() == CallingPool::kTorch) spill.torch_has_failed = true;
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (bytes > spill.room_on_card(bytes) + device.idle_bytes() + pages_.room())
    return CUDA_ERROR_OUT_OF_MEMORY;
  reclaimer_.finish_driver_frees(device);
  reclaimer_.reclaim(device, {}, Effort::kPastWork);
  spill.tell();
  // That takes long, and `attempt` may hold an arena's lock, which other threads need.
  pages_.prepare(device.properties, Chunks::kLargest,
                 excess(bytes, spill.room_on_card(bytes) + device.idle_bytes()) / Chunks::kLargest);
  const CUresult result = attempt(spill);
  spill.tell(true);
  return result;
}

bool Spill::wants_movable(Device& device, size_t bytes) {
  return bytes >= kSmallestMovableSegment && !is_sharing_ && of(device).torch_has_failed &&
         calling_pool() == CallingPool::kTorch;
}

void Spill::note_tensor(Device& device, Address address, int64_t change) {
  if (device.arena.contains(address)) of(device).heat.note(address, change);
}

bool Spill::should_use_headroom(Device& device, size_t bytes, CUresult result,
                                bool pool_may_retry) {
  return (result == CUDA_ERROR_OUT_OF_MEMORY || result == kRefused) &&
         bytes <= of(device).room_under_limit() && !lets_failure_through(pool_may_retry);
}

// A framework empties its pool only after a failure, and during a capture it cannot.
bool Spill::lets_failure_through(bool pool_may_retry) const {
  return pool_may_retry && !ordering_.captures.any_open() && caller_retries_after_failure();
}

CUresult Spill::around(Forward call) {
  if (is_inside) return call();
  struct Inside {
    Inside() { is_inside = true; }
    ~Inside() { is_inside = false; }
  } const inside;
  const uint64_t launches = ordering_.activity.launches();
  CUresult result = CUDA_SUCCESS;
  for (Backoff backoff;; backoff.pause()) {
    const Gate::Pass pass(calls_);
    if (!pass) continue;
    result = call();
    break;
  }
  if (result != CUDA_SUCCESS || ordering_.activity.launches() != launches) return result;
  for (DeviceSpill& spill : devices_) {
    if (spill.movable_bytes() > 0) move_if_idle(spill);
  }
  return result;
}

bool Spill::all_are_idle() {
  const std::vector<Context*> contexts = registry_.contexts();
  return std::all_of(contexts.begin(), contexts.end(), [](Context* context) {
    return !context->look_is_unfinished() && context->is_idle();
  });
}

void Spill::move_if_idle(DeviceSpill& spill) {
  const Time start = now();
  if (ticks(start) < next_move_ || in_host_callback() || ordering_.captures.any_open() ||
      ordering_.pooling_stopped)
    return;
  const OwnSystemCalls own;
  if (!all_are_idle()) return;
  Device& device = spill.device;
  const size_t wanted = std::min(spill.movable_bytes(), Chunks::kLargest);
  const bool has_room = spill.room_on_card(wanted) + device.idle_bytes() >= wanted;
  const bool brings_back = has_room && ticks(start - kQuietBeforeMoving) >= spill.last_spill;
  std::vector<TensorHeat::Exchange> exchanges;
  if (!has_room && !is_sharing_) exchanges = plan_exchanges(spill);
  if (brings_back || !exchanges.empty()) {
    if (calls_.close(start)) move(spill, exchanges, start + kLongestMove);
    calls_.open();
    spill.tell();
  }
  next_move_ = ticks(now() + kBetweenMoves);
}

std::vector<TensorHeat::Exchange> Spill::plan_exchanges(DeviceSpill& spill) {
  std::vector<Span> on_host;
  std::vector<Span> on_card;
  spill.device.arena.list_largest(on_host, on_card);
  return spill.heat.plan(on_host, on_card);
}

// Makes the exchanges, or if there are none brings chunks back. No other thread is in a call.
void Spill::move(DeviceSpill& spill, const std::vector<TensorHeat::Exchange>& exchanges,
                 Time deadline) {
  const std::vector<Context*> own = registry_.contexts(spill.device);
  if (own.empty() || ordering_.captures.any_open() || !all_are_idle()) return;
  for (Context* context : registry_.contexts()) {
    if (context->wait() != CUDA_SUCCESS) return;
  }
  const ContextScope scope(own[0]->handle());
  CUstream stream = nullptr;
  if (own[0]->own_streams().work_stream(stream) != CUDA_SUCCESS) return;
  for (const auto& [on_host, on_card] : exchanges) {
    if (is_sharing_ || !spill.device.arena.exchange(on_host, on_card, stream) || now() >= deadline)
      return;
  }
  if (!exchanges.empty()) return;
  // What is live on the host matters more than what is idle on either side.
  if (const size_t bytes = spill.movable_bytes(); spill.room_on_card(bytes) < bytes)
    reclaimer_.reclaim(spill.device, {.deadline = deadline}, Effort::kIfIdle);
  for (Arena& arena : spill.device.arenas) {
    while (arena.bring_one_back(stream) && now() < deadline) continue;
  }
}

void Spill::tidy(bool all) {
  for (DeviceSpill& spill : devices_) spill.tell();
  if (!all && !settings_.idle_release) return;
  const Time before = all ? Time::max() : now() - *settings_.idle_release;
  for (const Time end = now() + kLongestMove; pages_.release_one(before) && (all || now() < end);)
    continue;
}

}  // namespace gpumem
