// One memory with all its pools: a device's, or the host's pinned memory.
#pragma once

#include "core/base/stable_list.h"
#include "core/pools/pending_blocks.h"

namespace gpumem {

// Every member is thread-safe by itself.
struct Memory : Account {
  using Account::Account;

  size_t idle_bytes() const { return sum(&Pool::idle_bytes) + pending.bytes(); }
  size_t releasable_bytes() const { return sum(&Pool::releasable_bytes) + pending.bytes(); }

  size_t sum(auto measure) const {
    size_t bytes = 0;
    for (Pool* pool : pools) bytes += (pool->*measure)();
    return bytes;
  }

  void check_invariants() {
    for (Pool* pool : pools) pool->check_invariants();
    pending.check_invariants();
  }

  StableList<Pool*> pools;  // Those that can have idle bytes. An arena stands for its streams.
  PendingBlocks pending;
};

}  // namespace gpumem
