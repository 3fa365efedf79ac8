// The record for one piece of memory, live or idle.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/base/address.h"
#include "core/base/relaxed.h"

namespace gpumem {

class Context;
class StreamHeap;

// A reading of the fence clock. A fence with a stamp at or above a free's stamp covers that free.
using Stamp = uint64_t;
inline constexpr Stamp kEndOfTime = UINT64_MAX;

// What the driver gives, and so what every block gets.
inline constexpr size_t kAlignment = 512;

// Where a block goes when it is freed.
enum class Heap : uint8_t {
  kArena,       // From cudaMallocAsync.
  kArenaWhole,  // From cudaMalloc, with GPUMEM_USE_VMM=1.
  kBlockCache,
  kPinnedCache,
  kDriverPool,       // From cudaMalloc, with GPUMEM_USE_ASYNC=1.
  kDriverPoolAsync,  // From cudaMallocAsync, likewise.
  // The driver's own, which are only counted:
  kDriverDevice,
  kDriverAsync,
  kDriverPinned,
  kDriverManaged,
};

constexpr bool is_in_arena(Heap heap) { return heap <= Heap::kArenaWhole; }
constexpr bool is_in_driver_pool(Heap heap) {
  return heap == Heap::kDriverPool || heap == Heap::kDriverPoolAsync;
}
constexpr bool is_forwarded(Heap heap) { return heap >= Heap::kDriverDevice; }
constexpr bool is_pinned(Heap heap) {
  return heap == Heap::kPinnedCache || heap == Heap::kDriverPinned;
}
constexpr bool outlives_context(Heap heap) {
  return heap == Heap::kArena || heap == Heap::kDriverPoolAsync || heap == Heap::kDriverAsync;
}

// Records are recycled and never deleted, so a stale pointer to one can be checked: read `live`,
// then `address`. A live block belongs to the program, and an idle one to the list that it is on.
struct alignas(64) Block {
  Relaxed<Address> address;
  size_t size = 0;
  Relaxed<size_t> requested;
  Relaxed<uint64_t> stamp;  // Idle: when it was freed. Live: its buffer id, or 0 until asked.
  Block* previous = nullptr;
  Block* next = nullptr;
  union {
    Context* context = nullptr;
    StreamHeap* stream;  // Heap::kArena: the one that allocated it.
  };
  std::atomic<bool> live{false};
  Heap heap = Heap::kArena;
  uint8_t device = 0;
  uint8_t pinned_flags = 0;
  Relaxed<bool>
      no_reuse;  // It was exported or had an attribute set, so it cannot be handed out anew.

  Address end() const { return address + size; }

  // Gives the block to the program. Set `heap` and the owner first.
  void hand_out(size_t bytes) {
    requested = bytes;
    stamp = 0;
    no_reuse = false;
    live.store(true, std::memory_order_release);
  }
};
static_assert(sizeof(Block) == 64);

}  // namespace gpumem
