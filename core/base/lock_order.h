// The order in which a thread may take gpumem's locks. Checked builds enforce it.
#pragma once

#include "core/base/check.h"

namespace gpumem {

// A thread may take a lock only if every lock that it holds comes earlier in this list.
enum class Rank {
  kBypass,
  kLifecycle,
  kContexts,
  kDevices,
  kStreams,  // The stream table, or a device's pending blocks.
  kStorage,  // An arena, or the driver's pool.
  kFences,   // A timeline, or a usage counter.
  kFreeLists,
  kTable,
  kLeaf,  // Nothing is locked while one of these is held.
};

class HeldRanks {
 public:
  static void add(Rank rank) {
    DEBUG_CHECK(held < bit(rank));
    if constexpr (kCheckedBuild) held |= bit(rank);
  }
  static void remove(Rank rank) {
    if constexpr (kCheckedBuild) held &= ~bit(rank);
  }
  static bool has(Rank rank) { return (held & bit(rank)) != 0; }

 private:
  static unsigned bit(Rank rank) { return 1U << static_cast<unsigned>(rank); }
  [[gnu::tls_model("initial-exec")]] static inline thread_local unsigned held = 0;
};

}  // namespace gpumem
