#include "core/reclaim/reclaimer.h"

#include <algorithm>

#include "core/base/cancellation.h"

namespace gpumem {
namespace {

constexpr Duration kRestAfterFutileTrim = std::chrono::milliseconds(20);

constexpr Duration kPatienceForOwnStream = std::chrono::milliseconds(5);

constexpr Duration kOneLargeRelease = std::chrono::microseconds(100);

using Backing = Pool::Backing;

// About what the driver unmaps in a slice.
constexpr size_t kBytesInSlice = 256 * kMiB;

size_t bytes_wanted(const Goal& goal, Memory& memory, const Pool& pool) {
  switch (goal.amount) {
    case Goal::Amount::kUnwanted: return pool.idle_bytes();
    case Goal::Amount::kRoomFor:
      return std::min(pool.idle_bytes(), memory.in_the_way_of(goal.bytes));
    case Goal::Amount::kDownTo: return excess(memory.held, goal.bytes);
    case Goal::Amount::kOverBound: break;
    default: return SIZE_MAX;
  }
  // A cache never admits too much that is unearned. An arena takes every free, and gives up the
  // rest.
  const bool sheds = memory.bounds.like_plain && pool.traits.backing != Backing::kAllocation;
  const size_t unearned =
      sheds ? std::min(pool.unearned_bytes(), excess(memory.unearned_bytes(), Memory::kUnearned))
            : 0;
  return std::max(unearned, std::min(pool.idle_bytes(), memory.over_bound()));
}

// One block, or as many small ones as take no longer than a large one. They share the cost of
// finding the context idle. False if none went.
bool release_some(Pool& pool, const Pool::Goal& goal) {
  const Time end = now() + kOneLargeRelease;
  if (!pool.reclaim(goal)) return false;
  while (now() < end && goal.wanted() > 0 && pool.reclaim(goal)) continue;
  return true;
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
      if ((pool->traits.backing == Backing::kAllocation) != caches || pool == goal.spared) continue;
      if (goal.only != nullptr && pool->context != goal.only) continue;
      if (reclaim_from(*pool, goal, effort) || memory.on_host()) continue;
      // What should go by itself is left to the context's next free.
      if (goal.amount == Goal::Amount::kUnwanted) {
        context_of(*pool)->eviction_due = goal.freed_by;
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

void Reclaimer::make_room(Memory& memory, size_t bytes, const Pool* arena) {
  if (memory.in_the_way_of(bytes) == 0 || memory.idle_bytes() == 0) return;
  reclaim(memory, {.amount = Goal::Amount::kRoomFor, .bytes = bytes, .spared = arena},
          Effort::kPastWork);
}

// Another thread may have launched work since the wait, and this free must not wait for that too.
void Reclaimer::after_free(Memory& memory, Context& context) {
  // A bound that the user gave is kept at once.
  const Time deadline = now() + kSlice;
  const Goal to_bound{Goal::Amount::kOverBound, kEndOfTime, &context, 0,
                      memory.bounds.like_plain ? deadline : Time::max()};
  if (memory.on_host()) return reclaim(memory, to_bound, Effort::kIfIdle);
  evict_overdue(context);
  // What the arena has not used lately goes before the cache's blocks, and the rest after them.
  if (memory.over_bound() == 0) return;
  reclaim(memory,
          {Goal::Amount::kOverBound, fence_clock.last_tick(), nullptr, 0, to_bound.deadline},
          Effort::kQuick);
  reclaim(memory, to_bound, Effort::kPastWork);
  if (!memory.bounds.like_plain) after_wait(context.device);
}

void Reclaimer::evict_overdue(Context& context) {
  const Stamp due = context.eviction_due;
  if (due == 0) return;
  context.eviction_due = 0;
  reclaim(context.device, {Goal::Amount::kUnwanted, due, &context, 0, now() + kSlice},
          Effort::kIfIdle);
}

void Reclaimer::after_wait(Device& device) {
  const size_t held = device.held;
  bool any_holds = device.driver_pool.has_value();
  for (Arena& arena : device.arenas) {
    const ProgramPool& pool = arena.program_pool;
    const auto over_threshold = [&] { return excess(arena.held_bytes(), pool.threshold); };
    if (pool.has_threshold && over_threshold() > 0 && arena.spare_bytes() > 0)
      arena.reclaim({over_threshold});
    any_holds |= arena.held_bytes() > 0;
  }
  if (!any_holds || held <= std::min(device.idle_bound(), Memory::kPeakAllowance) ||
      now().time_since_epoch().count() < device.next_trim)
    return;
  const bool is_over = device.over_bound() > 0;
  if (!is_over && (!device.bounds.like_plain || device.unearned_bytes() <= Memory::kUnearned))
    return;
  bool any_can_give = false;
  for (Pool* pool : device.pools) {
    any_can_give = any_can_give || (pool->context == nullptr &&
                                    (is_over ? pool->idle_bytes() : pool->unearned_bytes()) > 0 &&
                                    pool->spare_bytes() > 0);
  }
  if (!any_can_give) return;
  reclaim(device, {Goal::Amount::kOverBound}, Effort::kQuick);
  // A wait for one stream may be followed at once by the wait that the bytes need.
  if (device.held >= held && !device.bounds.like_plain) {
    device.next_trim = (now() + kRestAfterFutileTrim).time_since_epoch().count();
  }
}

void Reclaimer::finish_driver_frees(Memory& memory, Frees which) {
  for (Context* context : registry_.contexts(memory)) {
    context->own_streams().destroy_finished();
    const DriverFrees& frees = context->driver_frees();
    if (which == Frees::kAll ? frees.overdue_bytes() > 0 : frees.has_overdue_allocation())
      show_driver_a_wait(*context);
  }
}

void Reclaimer::empty(Pool& pool, Effort effort, Stamp freed_by, Time deadline) {
  const NoCancellation no_cancellation;
  reclaim_from(pool, {.freed_by = freed_by, .deadline = deadline}, effort);
}

void Reclaimer::clear_way(Pool& pool, const Request& request) {
  using Clearing = Pool::Clearing;
  for (Clearing clearing{}; (clearing = pool.clearing_for(request)) != Clearing::kNone;) {
    const size_t before = pool.idle_bytes();
    if (clearing == Clearing::kOne) {
      const size_t less = excess(pool.account.held, 1);
      reclaim_from(pool, {Goal::Amount::kDownTo, Pool::kToSpare, nullptr, less}, Effort::kIfIdle);
    } else {
      empty(pool, clearing == Clearing::kIfIdle ? Effort::kIfIdle : Effort::kPastWork,
            Pool::kInTheWay, now() + kSlice);
    }
    const bool asks_again = clearing == Clearing::kOne || clearing == Clearing::kMore;
    if (!asks_again || pool.idle_bytes() >= before) return;
  }
}

bool Reclaimer::users_are_idle(const Pool& pool) {
  Context& context = *context_of(pool);
  const std::vector<Context*> others =
      pool.traits.kind.host_can_read ? registry_.contexts() : context.peers();
  return context.is_idle() && std::all_of(others.begin(), others.end(), [&](Context* other) {
           return other == &context || other->is_idle();
         });
}

// False if a cache had to keep a block that was wanted.
bool Reclaimer::reclaim_from(Pool& pool, const Goal& goal, Effort effort) {
  Memory& memory = registry_.memory_of(pool);
  const bool sliced = goal.deadline != Time::max();
  const bool for_bound =
      goal.amount == Goal::Amount::kOverBound || goal.amount == Goal::Amount::kRoomFor;
  const auto wanted = [&] {
    return std::min(bytes_wanted(goal, memory, pool), sliced ? kBytesInSlice : SIZE_MAX);
  };
  for (bool first = true; wanted() > 0 && pool.has_idle(goal.freed_by); first = false) {
    if (!first && now() > goal.deadline) return pool.traits.backing != Backing::kAllocation;
    if (pool.traits.backing == Backing::kAllocation) {
      if (!evict(pool, {wanted, goal.freed_by, for_bound}, effort)) return false;
      continue;
    }
    if (pool.traits.backing == Backing::kDriverPool) {
      for (Context* context : registry_.contexts(memory)) show_driver_a_wait(*context);
    }
    const size_t before = memory.held;
    pool.reclaim({wanted, goal.freed_by, for_bound});
    if (!sliced || memory.held >= before) break;
  }
  return true;
}

// A little at a time, so that a launch waits only for that.
bool Reclaimer::evict(Pool& pool, Pool::Goal goal, Effort effort) {
  Context& context = *context_of(pool);
  const Gate::Pass alive(context.lifetime());
  if (!alive) return false;
  const ContextScope scope(context.handle());
  if (effort == Effort::kWait) return pool.reclaim(goal);
  const auto idle = [&] { return users_are_idle(pool); };
  if (while_idle(context, idle, [&] { return release_some(pool, goal); })) return true;
  if (effort != Effort::kPastWork || !pool.traits.kind.frees_on_stream ||
      !context.device.properties.has_pools)
    return false;

  // The first free on a stream makes the driver reserve twice the card in addresses.
  if (pool.account.is_short_of_addresses()) return false;
  // The stream would be behind a skipped wait.
  if (ordering_.skipped_waits.completed_until() != kEndOfTime) return false;
  const RelaxedCapture relaxed;
  context.own_streams().start_callback_thread();
  return context.own_streams().work_stream(goal.stream) == CUDA_SUCCESS &&
         evict_past_work(pool, goal);
}

// Even gpumem's own stream can be behind the program's work, as after cuCtxWaitEvent. So this waits
// only briefly, and otherwise leaves the block to a later wait.
bool Reclaimer::evict_past_work(Pool& pool, Pool::Goal goal) {
  Context& context = *context_of(pool);
  const auto catches_up = [&] {
    CUresult result = CUDA_SUCCESS;
    for (const Time end = now() + kPatienceForOwnStream;
         (result = driver.cuStreamQuery(goal.stream)) == CUDA_ERROR_NOT_READY && now() < end;) {
    }
    return result == CUDA_SUCCESS;
  };
  if (driver.cuStreamQuery(goal.stream) != CUDA_SUCCESS) return false;
  ++pool.account.evictions;
  const size_t idle = pool.idle_bytes();
  const bool queued = release_some(pool, goal);
  const bool released =
      queued && catches_up() && driver.cuStreamSynchronize(goal.stream) == CUDA_SUCCESS;
  if (queued && !released) {
    context.driver_frees().note_free_of_allocation(idle);  // At most.
    context.driver_frees().note_hidden_wait();
  }
  --pool.account.evictions;
  return released;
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
