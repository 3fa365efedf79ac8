#include "core/reclaim/reclaimer.h"

#include <algorithm>

#include "core/base/cancellation.h"

namespace gpumem {
namespace {

constexpr Duration kRestAfterFutileTrim = std::chrono::milliseconds(20);

using Backing = Pool::Backing;

size_t over_bound(const Memory& memory) { return excess(memory.idle_bytes(), memory.idle_bound()); }

size_t bytes_wanted(const Goal& goal, const Memory& memory, const Pool& pool) {
  switch (goal.amount) {
    case Goal::Amount::kUnwanted: return pool.idle_bytes();
    case Goal::Amount::kOverBound: return std::min(pool.idle_bytes(), over_bound(memory));
    case Goal::Amount::kOverLimit: return excess(memory.held, memory.limit.value_or(SIZE_MAX));
    default: return SIZE_MAX;
  }
}

}  // namespace

void Reclaimer::reclaim(Memory& memory, const Goal& goal, Effort effort) {
  const NoCancellation no_cancellation;
  // A free on a stream that is still at work can be given back only after a wait.
  const bool waits_for_streams =
      effort == Effort::kWait && goal.only == nullptr && !memory.on_host();
  if (waits_for_streams) wait_for_pending(memory);
  if (effort != Effort::kQuick) memory.pending.drain();
  const auto from_each = [&](bool caches) {
    for (Pool* pool : memory.pools) {
      if ((pool->traits.backing == Backing::kAllocation) != caches) continue;
      if (goal.only != nullptr && pool->context != goal.only) continue;
      if (reclaim_from(*pool, goal, effort) || memory.on_host()) continue;
      // What should go by itself is left to the context's next free.
      if (goal.amount == Goal::Amount::kUnwanted || goal.amount == Goal::Amount::kOverLimit) {
        context_of(*pool)->eviction_due = std::min(goal.freed_by, fence_clock.read());
      }
    }
  };
  from_each(false);
  if (effort != Effort::kQuick) from_each(true);
  if (!waits_for_streams || memory.releasable_bytes() == 0) return;
  for (Context* context : registry_.contexts(memory)) {
    if (!context->device.driver_pool || context->synchronize() != CUDA_SUCCESS)
      context->wait_as_far_as_possible();
  }
  from_each(false);
}

// Another thread may have launched work since the wait, and this free must not wait for that too.
void Reclaimer::after_free(Memory& memory, Context& context) {
  const Goal to_bound{Goal::Amount::kOverBound, kEndOfTime, &context};
  if (memory.on_host()) return reclaim(memory, to_bound, Effort::kIfIdle);
  reclaim(memory, {Goal::Amount::kAll, context.eviction_due, &context}, Effort::kPastWork);
  context.eviction_due = 0;
  // What the arena has not used lately goes before the cache's blocks, and the rest after them.
  reclaim(memory, {Goal::Amount::kOverBound, fence_clock.last_tick()}, Effort::kQuick);
  reclaim(memory, to_bound, Effort::kPastWork);
  after_wait(context.device);
}

void Reclaimer::after_wait(Device& device) {
  Arena& arena = device.arena;
  if (arena.held_bytes() == 0 && !device.driver_pool) return;
  if (device.has_threshold && arena.free_bytes() > 0) {
    arena.reclaim({[&] { return excess(arena.held_bytes(), device.threshold); }});
  }
  const size_t held = device.held;
  if (held <= device.idle_bound() || over_bound(device) == 0) return;
  if (now().time_since_epoch().count() < device.next_trim) return;
  reclaim(device, {Goal::Amount::kOverBound}, Effort::kQuick);
  if (device.held >= held)
    device.next_trim = (now() + kRestAfterFutileTrim).time_since_epoch().count();
}

void Reclaimer::finish_driver_frees(Memory& memory) {
  for (Context* context : registry_.contexts(memory)) {
    context->own_streams().destroy_finished();
    if (context->driver_frees().overdue_bytes() > 0) show_driver_a_wait(*context);
  }
}

bool Reclaimer::users_are_idle(const Memory& memory, Context& context) {
  const std::vector<Context*> others = memory.on_host() ? registry_.contexts() : context.peers();
  return context.is_idle() && std::all_of(others.begin(), others.end(), [&](Context* other) {
           return other == &context || other->is_idle();
         });
}

// False if a cache had to keep a block that was wanted.
bool Reclaimer::reclaim_from(Pool& pool, const Goal& goal, Effort effort) {
  Memory& memory = registry_.memory_of(pool);
  const auto wanted = [&] { return bytes_wanted(goal, memory, pool); };
  while (wanted() > 0 && pool.has_idle(goal.freed_by)) {
    if (pool.traits.backing == Backing::kDriverPool) {
      for (Context* context : registry_.contexts(memory)) show_driver_a_wait(*context);
    }
    if (pool.traits.backing != Backing::kAllocation)
      return pool.reclaim({wanted, goal.freed_by}), true;
    if (!evict(pool, {wanted, goal.freed_by}, effort)) return false;
  }
  return true;
}

// One block at a time, so that a launch waits for one at most.
bool Reclaimer::evict(Pool& pool, Pool::Goal goal, Effort effort) {
  Context& context = *context_of(pool);
  const Gate::Pass alive(context.lifetime());
  if (!alive) return false;
  const ContextScope scope(context.handle());
  if (effort == Effort::kWait) return pool.reclaim(goal);
  const auto idle = [&] { return users_are_idle(registry_.memory_of(pool), context); };
  if (while_idle(context, idle, [&] { return pool.reclaim(goal); })) return true;
  if (effort != Effort::kPastWork || pool.account.on_host() || !context.device.properties.has_pools)
    return false;

  const RelaxedCapture relaxed;
  if (context.own_streams().work_stream(goal.stream) != CUDA_SUCCESS) return false;
  context.own_streams().start_callback_thread();
  ++pool.account.evictions;
  while (goal.wanted() > 0 && pool.reclaim(goal)) {
  }
  driver.cuStreamSynchronize(goal.stream);
  --pool.account.evictions;
  return false;
}

// Runs `action`, which may wait for the context, only if nobody could be held up by that.
bool Reclaimer::while_idle(Context& context, FunctionRef<bool()> idle, FunctionRef<bool()> action) {
  LaunchGate& launches = ordering_.activity.launch_gate();
  const Gate::Pass no_capture(context.capture_gate());
  if (!no_capture || launches.has_waiters() || !idle()) return false;
  const bool done = launches.close(now()) && idle() && action();
  launches.open();
  return done;
}

// The driver releases only frees that it has seen the host wait for. A context event is no wait.
void Reclaimer::show_driver_a_wait(Context& context) {
  while_idle(
      context, [&] { return context.is_idle(); },
      [&] { return context.synchronize() == CUDA_SUCCESS; });
}

void Reclaimer::wait_for_pending(Memory& memory) {
  ordering_.skipped_waits.complete();
  for (Context* context : registry_.contexts(memory)) {
    if (context->driver_frees().overdue_bytes() > 0) context->synchronize();
  }
  while (memory.pending.wait_for_oldest()) {
  }
}

}  // namespace gpumem
