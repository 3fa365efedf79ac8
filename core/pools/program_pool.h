// A CUmemoryPool as the program sees it: a device's default pool, or one that the program has made.
#pragma once

#include <atomic>

#include "core/pools/account.h"

namespace gpumem {

// What the program has set on the pool, and its count of live bytes. Each member is thread-safe by
// itself, but for `usage`, which belongs to the account's usage counter.
struct ProgramPool {
  // The part of its `idle` bytes that the program has not asked it to keep. A bound that the user
  // gave outranks the program's wish, and bytes that cannot be reused are of no use to it.
  size_t beyond_threshold(const Account& account, size_t idle, size_t held) const {
    if (account.bounds.max_cached || account.limit || reuse_restricted) return idle;
    return std::min(idle, excess(held, threshold));
  }

  void set_threshold(size_t bytes) {
    threshold = bytes;
    has_threshold = true;
  }

  std::atomic<CUmemoryPool> handle{nullptr};  // Null until it is known, and once it is destroyed.
  std::atomic<bool> is_current{false};        // cudaMallocAsync allocates from it.
  std::atomic<bool> reuse_restricted{false};  // One of its reuse policies has been turned off.
  std::atomic<bool> has_threshold{false};
  std::atomic<size_t> threshold{0};
  alignas(64) UsageCounter::Gauge usage;
};

}  // namespace gpumem
