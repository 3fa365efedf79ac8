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
  return bytes >= kSmallestMovableSegment && may_exchange() && of(device).torch_has_failed &&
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

void Spill::after_free(Device& device, Span block) {
  of(device).heat.forget(block);
  if (caller_is_framework_pool()) device.arena.reclaim({[&] { return block.size(); }});
  reclaimer_.after_wait(device);
}

CUresult Spill::around(Forward call) {
  if (is_inside) return call();
  struct Inside {
    Inside() { is_inside = true; }
    ~Inside() { is_inside = false; }
  } const inside;
  CUresult result = CUDA_SUCCESS;
  for (Backoff backoff;; backoff.pause()) {
    const Gate::Pass pass(calls_);
    if (!pass) continue;
    result = call();
    break;
  }
  if (!Activity::take_possible_wait() || result != CUDA_SUCCESS) return result;
  for (DeviceSpill& spill : devices_) {
    if (spill.movable_bytes() > 0) move_if_idle(spill);
  }
  return result;
}

// Any call to the driver could block behind another thread's, so even the first look is made with
// the gate closed and empty.
void Spill::move_if_idle(DeviceSpill& spill) {
  const Time start = now();
  if (ticks(start) < next_move_ || in_host_callback()) return;
  const OwnSystemCalls own;
  struct Closed {
    Gate& gate;
    ~Closed() { gate.open(); }
  } const closed{calls_};
  if (!calls_.close(start) || ordering_.captures.any_open() || ordering_.pooling_stopped) return;
  const std::vector<Context*> contexts = registry_.contexts();
  if (std::any_of(contexts.begin(), contexts.end(), [](Context* context) {
        return context->look_is_unfinished() || !context->is_idle();
      }))
    return;
  const size_t wanted = std::min(spill.movable_bytes(), Chunks::kLargest);
  if (spill.room_on_card(wanted) + spill.device.idle_bytes() < wanted) {
    exchange(spill, start + kLongestMove);
  } else if (ticks(start - kQuietBeforeMoving) >= spill.last_spill) {
    bring_back(spill, start + kLongestMove);
  }
  spill.tell();
  next_move_ = ticks(now() + kBetweenMoves);
}

void Spill::with_own_stream(Device& device, FunctionRef<void(CUstream)> move) {
  const std::vector<Context*> own = registry_.contexts(device);
  if (own.empty()) return;
  for (Context* context : registry_.contexts()) {
    if (context->wait() != CUDA_SUCCESS) return;
  }
  const ContextScope scope(own[0]->handle());
  CUstream stream = nullptr;
  if (own[0]->own_streams().work_stream(stream) == CUDA_SUCCESS) move(stream);
}

void Spill::bring_back(DeviceSpill& spill, Time deadline) {
  with_own_stream(spill.device, [&](CUstream stream) {
    // What is live on the host matters more than what is idle on either side.
    if (const size_t bytes = spill.movable_bytes(); spill.room_on_card(bytes) < bytes)
      reclaimer_.reclaim(spill.device, {.deadline = deadline}, Effort::kIfIdle);
    for (Arena& arena : spill.device.arenas) {
      while (arena.bring_one_back(stream) && now() < deadline) continue;
    }
  });
}

void Spill::exchange(DeviceSpill& spill, Time deadline) {
  if (!may_exchange() || pages_.room() < Chunks::kLargest) return;
  std::vector<Span> on_host;
  std::vector<Span> on_card;
  spill.device.arena.list_largest(on_host, on_card);
  const std::vector<TensorHeat::Exchange> exchanges = spill.heat.plan(on_host, on_card);
  if (exchanges.empty()) return;
  with_own_stream(spill.device, [&](CUstream stream) {
    for (const auto& [hot, cold] : exchanges) {
      if (!spill.device.arena.exchange(hot, cold, stream) || now() >= deadline) return;
    }
  });
}

void Spill::tidy(bool all) {
  for (DeviceSpill& spill : devices_) spill.tell();
  if (!all && !settings_.idle_release) return;
  const Time before = all ? Time::max() : now() - *settings_.idle_release;
  for (const Time end = now() + kLongestMove; pages_.release_one(before) && (all || now() < end);)
    continue;
}

}  // namespace gpumem
