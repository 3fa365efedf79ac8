// The one way to give idle memory back to the driver.
#pragma once

#include "core/registry/registry.h"

namespace gpumem {

// Which idle bytes are to go.
struct Goal {
  enum class Amount {
    kAll,
    kUnwanted,   // All but what the program has asked the default pool to keep.
    kOverBound,  // As many of those as the memory is over its bounds.
    kRoomFor,    // As many as must go before `bytes` more are taken.
    kDownTo,     // Any, until the memory holds no more than `bytes`.
  };
  Amount amount = Amount::kAll;
  Stamp freed_by = kEndOfTime;
  Context* only = nullptr;  // If set, only that context's pools, and not the device's.
  size_t bytes = 0;
  Time deadline = Time::max();  // No further block is begun after this.
  const Pool* spared = nullptr;
};

// Freeing a driver allocation waits for its context, and meanwhile holds up other threads'
// launches. So the caller says how far it may go. Each level does what the ones before it do.
enum class Effort {
  kQuick,     // Only the arena or the driver's pool, which never wait.
  kIfIdle,    // Also the caches of a context that is idle, with launches held off for each block.
  kPastWork,  // Also a busy context's device cache, through a stream of gpumem's own.
  kWait,      // Everything, waiting for the program's work as long as it takes.
};

// It decides when a pool may give back, and the pool decides what. It has no state and no lock.
class Reclaimer {
 public:
  Reclaimer(Ordering& ordering, Registry& registry) : ordering_(ordering), registry_(registry) {}

  // Others wait for the driver while memory goes back, so it goes in slices of about this long.
  static constexpr Duration kSlice = std::chrono::milliseconds(1);

  void reclaim(Memory& memory, const Goal& goal, Effort effort);

  // The same for all that one pool had by a stamp.
  void empty(Pool& pool, Effort effort, Stamp freed_by = kEndOfTime, Time deadline = Time::max());

  // Before a miss: the idle blocks that the pool says are in the way of the new one.
  void clear_way(Pool& pool, const Request& request);

  // Before the memory grows by `bytes`, so that its peak stays within its bound and GPUMEM_LIMIT.
  // An arena that is about to grow keeps what it has, which lies beside the new bytes.
  void make_room(Memory& memory, size_t bytes, const Pool* arena = nullptr);

  // Inside a free that has just waited for `context`: to the bound, and what housekeeping left.
  void after_free(Memory& memory, Context& context);

  // A slice of what housekeeping had to leave because the context was busy, if it is idle now.
  void evict_overdue(Context& context);

  // After any of the program's waits, where the driver's own pools shrink too. It never blocks.
  void after_wait(Device& device);

  // Has the driver release the blocks that were freed on its streams, if their context is idle.
  // That also trims the driver's pools, so kOutsidePools skips it if all the blocks are theirs.
  enum class Frees { kAll, kOutsidePools };
  void finish_driver_frees(Memory& memory, Frees which = Frees::kAll);

 private:
  bool users_are_idle(const Pool& pool);
  bool reclaim_from(Pool& pool, const Goal& goal, Effort effort);
  bool evict(Pool& pool, Pool::Goal goal, Effort effort);
  bool evict_past_work(Pool& pool, Pool::Goal goal);
  bool while_idle(Context& context, FunctionRef<bool()> idle, FunctionRef<bool()> action);
  void show_driver_a_wait(Context& context);
  void wait_for_pending(Memory& memory);

  Ordering& ordering_;
  Registry& registry_;
};

}  // namespace gpumem
