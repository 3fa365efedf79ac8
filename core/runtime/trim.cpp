#include "core/runtime/trim.h"

#include "core/runtime/bookkeeping.h"

namespace gpumem {
namespace {

constexpr Duration kRestAfterFutileTrim = std::chrono::milliseconds(20);
constexpr Duration kPatienceForNeighbour = std::chrono::seconds(1);

// Stamps start at 1.
constexpr Stamp kNothing = 0;

using Condition = FunctionRef<bool()>;

size_t over_bound(Device& device) { return excess(device.idle_bytes(), device.idle_bound()); }
bool pinned_over_bound() { return runtime().pinned.cached > pinned_idle_bound(); }

bool users_are_idle(Context& context) {
  bool idle = context.fences.is_idle();
  for (Context* peer : context.peers()) idle = idle && peer->fences.is_idle();
  return idle;
}

bool all_are_idle() {
  bool idle = true;
  runtime().for_each_context([&](Context& context) { idle = idle && context.fences.is_idle(); });
  return idle;
}

// Evicts blocks freed by `until` while `wanted`, whether the context is busy or not.
void evict(Context& context, BlockCache& cache, Stamp until, Condition wanted) {
  const Gate::Pass alive(context.fences.source().lifetime);
  if (!alive) return;
  const ContextScope scope(context.handle());
  while (wanted() && cache.evict_oldest(until)) {
  }
}

// Runs `action`, which may wait for the context, only if nobody could be held up by that.
bool while_idle(Context& context, Condition idle, Condition action) {
  Ordering& order = runtime().order;
  LaunchGate& launches = order.activity.launch_gate();
  const Gate::Pass alive(context.fences.source().lifetime);
  const Gate::Pass no_capture(context.fences.capture_gate());
  if (!alive || !no_capture || launches.has_waiters() || !idle()) return false;
  const ContextScope scope(context.handle());
  const bool done = launches.close(now()) && idle() && action();
  launches.open();
  return done;
}

// Evicts one block at a time, so that a launch waits for one at most. False if any had to be left.
bool evict_while_idle(Context& context, BlockCache& cache, Stamp until, Condition wanted,
                      Condition idle) {
  while (wanted() && cache.holds_any(until)) {
    if (!while_idle(context, idle, [&] { return cache.evict_oldest(until); })) return false;
  }
  return true;
}

// The driver releases only frees that it has seen the host wait for, and a context event is no
// wait.
void show_driver_a_wait(Context& context) {
  while_idle(
      context, [&] { return context.fences.is_idle(); },
      [&] { return context.fences.synchronize() == CUDA_SUCCESS; });
}

void trim_pool(Device& device, Arena::Wanted wanted, Stamp until = kEndOfTime) {
  if (!device.uses_driver_pool()) return device.arena.trim(wanted, until);
  if (wanted() == 0) return;
  if (until != kEndOfTime && !device.driver_pool().is_cold(until)) return;
  for (Context& context : device.contexts) show_driver_a_wait(context);
  const RelaxedCapture relaxed;
  device.driver_pool().trim(wanted());
}

void trim_pool_to_bound(Device& device, Stamp until = kEndOfTime) {
  const auto over = [&] { return std::min(over_bound(device), device.pool_idle_bytes()); };
  trim_pool(device, over, until);
}

void empty_pool(Device& device) {
  trim_pool(device, [] { return SIZE_MAX; });
}

bool evict_while_idle(Context& context, Stamp until, Condition wanted) {
  return evict_while_idle(context, context.cache, until, wanted,
                          [&] { return users_are_idle(context); });
}

template <typename Visit>
void for_each_pinned_cache(Visit visit) {
  runtime().for_each_context([&](Context& context) {
    for (const auto& cache : context.pinned_caches) visit(context, *cache);
  });
}

constexpr auto kAlways = [] { return true; };

}  // namespace

size_t pinned_idle_bound() {
  const Account& pinned = runtime().pinned;
  return std::min(2 * pinned.usage.peak() + 64 * kMiB, pinned.total / 20);
}

void evict_after_wait(Context& context) {
  Device& device = context.device;
  drain_pending(device);
  evict(context, context.cache, context.eviction_due, kAlways);
  context.eviction_due = kNothing;
  // What the pool has not used lately goes before the cache's blocks, and the rest after them.
  trim_pool_to_bound(device, fence_clock.last_tick());
  evict(context, context.cache, kEndOfTime, [&] { return over_bound(device) > 0; });
  trim_pool_after_wait(device);
}

void evict_pinned_after_wait(Context& context) {
  if (!pinned_over_bound()) return;
  for (const auto& cache : context.pinned_caches) {
    evict(context, *cache, kEndOfTime, [] { return pinned_over_bound(); });
  }
}

void trim_pool_after_wait(Device& device) {
  if (device.arena.held_bytes() == 0 && !device.uses_driver_pool()) return;
  if (device.has_threshold && device.arena.idle_bytes() > 0) {
    device.arena.trim([&] { return excess(device.arena.held_bytes(), device.threshold); });
  }
  if (device.account.held <= device.idle_bound() || over_bound(device) == 0) return;
  if (now().time_since_epoch().count() < device.next_trim) return;
  const size_t held = device.account.held;
  trim_pool_to_bound(device);
  if (device.account.held >= held) {
    device.next_trim = (now() + kRestAfterFutileTrim).time_since_epoch().count();
  }
}

void trim_to_limit(Device& device) {
  const auto over = [&] { return excess(device.account.held, device.limit.value_or(SIZE_MAX)); };
  if (over() == 0) return;
  drain_pending(device);
  for (Context& context : device.contexts) {
    if (!evict_while_idle(context, kEndOfTime, [&] { return over() > 0; })) {
      context.eviction_due = fence_clock.read();
    }
  }
  trim_pool(device, over);
}

void finish_driver_frees(Device& device) {
  for (Context& context : device.contexts) {
    context.closing_streams.destroy_finished();
    if (context.fences.driver_frees().overdue_bytes() > 0) show_driver_a_wait(context);
  }
}

void release_without_waiting(Device& device) {
  finish_driver_frees(device);
  drain_pending(device);
  for (Context& context : device.contexts) evict_while_idle(context, kEndOfTime, kAlways);
  empty_pool(device);
}

void tidy(Device& device, Stamp unused_until) {
  finish_driver_frees(device);
  drain_pending(device);
  if (unused_until != kNothing) {
    for (Context& context : device.contexts) {
      const bool done = evict_while_idle(context, unused_until, kAlways);
      context.eviction_due = done ? kNothing : unused_until;
    }
    const auto idle = [&] { return device.pool_idle_bytes(); };
    trim_pool(device, idle, unused_until);
  }
  trim_pool_to_bound(device);
  for (Context& context : device.contexts) {
    evict_while_idle(context, kEndOfTime, [&] { return over_bound(device) > 0; });
  }
}

void tidy_pinned(Stamp unused_until) {
  for_each_pinned_cache([&](Context& context, BlockCache& cache) {
    evict_while_idle(context, cache, unused_until, kAlways, [] { return all_are_idle(); });
    evict_while_idle(
        context, cache, kEndOfTime, [] { return pinned_over_bound(); },
        [] { return all_are_idle(); });
  });
}

void release_for_neighbour(Device& device) {
  release_without_waiting(device);
  if (device.releasable_bytes() == 0 ||
      runtime().order.captures.gate(device.properties.ordinal).closed())
    return;
  const Time deadline = now() + kPatienceForNeighbour;
  LaunchGate& launches = runtime().order.activity.launch_gate();
  if (launches.close(deadline)) {
    for (Context& context : device.contexts) {
      if (context.handle() == nullptr) continue;
      bool idle = false;
      while (!(idle = users_are_idle(context)) && now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      drain_pending(device);
      if (!idle) continue;
      evict(context, context.cache, kEndOfTime, kAlways);
      if (device.uses_driver_pool()) context.fences.synchronize();
    }
    empty_pool(device);
  }
  launches.open();
}

bool release_past_running_work(Device& device) {
  bool released = false;
  for (Context& context : device.contexts) {
    const Gate::Pass alive(context.fences.source().lifetime);
    if (!alive || !device.properties.has_pools || !context.cache.holds_any()) continue;
    const RelaxedCapture relaxed;
    CUstream stream = nullptr;
    if (context.own_stream(stream) != CUDA_SUCCESS) continue;
    context.start_callback_thread();
    ++device.account.evictions;
    while (context.cache.evict_oldest(kEndOfTime, stream)) released = true;
    driver.cuStreamSynchronize(stream);
    --device.account.evictions;
  }
  return released;
}

void release_all(Device& device) {
  for (Context& context : device.contexts) {
    if (context.fences.driver_frees().overdue_bytes() > 0) context.fences.synchronize();
  }
  if (device.releasable_bytes() == 0) return;
  runtime().order.skipped_waits.complete();
  while (const std::optional<PendingBlocks::Fence> oldest = device.pending.oldest()) {
    if (oldest->timeline->wait(oldest->stamp) != CUDA_SUCCESS) break;
    drain_pending(device);
  }
  for (Context& context : device.contexts) evict(context, context.cache, kEndOfTime, kAlways);
  empty_pool(device);
  if (device.releasable_bytes() == 0) return;
  // What is left was freed on streams that are still at work.
  for (Context& context : device.contexts) {
    if (!device.uses_driver_pool() || context.fences.synchronize() != CUDA_SUCCESS)
      context.wait_as_far_as_possible();
  }
  empty_pool(device);
}

void release_all_pinned() {
  for_each_pinned_cache(
      [](Context& context, BlockCache& cache) { evict(context, cache, kEndOfTime, kAlways); });
}

size_t release_on_request(Runtime& process) {
  const auto held = [&] {
    size_t bytes = process.pinned.held;
    for (const Device& device : process.devices()) bytes += device.account.held;
    return bytes;
  };
  const size_t before = held();
  for (Device& device : process.devices()) {
    release_without_waiting(device);
    if (!process.order.captures.any_open()) release_all(device);
  }
  if (!process.order.captures.any_open()) release_all_pinned();
  return excess(before, held());
}

}  // namespace gpumem
