// The record for one piece of memory, live or idle.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/base/address.h"
#include "core/base/check.h"
#include "core/base/relaxed.h"

namespace gpumem {

// A reading of the fence clock. A fence with a stamp at or above a free's stamp covers that free.
using Stamp = uint64_t;
inline constexpr Stamp kEndOfTime = UINT64_MAX;

// What the driver gives, and so what every block gets.
inline constexpr size_t kAlignment = 512;

// Whatever a live block goes back to. It is a Pool, but nothing in this folder looks inside.
class BlockOwner {};

// Records are recycled and never deleted, so a stale pointer to one can be checked: ask is_live(),
// and then read `address`.
//
//   idle --hand_out--> live --claim--> claimed --make_idle--> idle
//                       ^---restore----'  '--hold--> pending --^
//
// It has no lock. An idle block belongs to its pool, a live one to the program, a claimed one to
// the thread that is freeing it, and a pending one to the queue in which it waits for a fence.
struct alignas(64) Block {
  enum class State : uint8_t { kIdle, kLive, kClaimed, kPending };

  // Whether the table can find it by an address inside. Keeping blocks in order costs more than the
  // rest of an async call, so those of an arena are left out until the program first asks.
  enum class Sorted : uint8_t { kNever, kAlways, kOnDemand };

  // What the program has done to a live block. They change under the table's lock.
  struct Marks {
    bool changed : 1 = false;       // In a way that the driver keeps, such as an export or advice.
    bool syncs_memops : 1 = false;  // An async block's SYNC_MEMOPS, which the driver cannot hold.
  };

  Relaxed<Address> address;
  size_t size = 0;
  Relaxed<size_t> requested;  // What the program asked for.
  Relaxed<Stamp> stamp;       // When it was freed, or else made.
  Block* previous = nullptr;
  Block* next = nullptr;
  Relaxed<BlockOwner*> owner;
  Relaxed<uint32_t> id;  // For CU_POINTER_ATTRIBUTE_BUFFER_ID; 0 until the program asks.
  Relaxed<Marks> marks;
  bool earned : 1 = false;  // The program has shown that it reuses it. Its pool keeps this.
  bool padded : 1 = false;  // It is larger than the small request that it serves.
  Sorted sorted = Sorted::kNever;
  std::atomic<State> state{State::kIdle};

  Address end() const { return address + size; }
  bool is_live() const { return state.load(std::memory_order_acquire) == State::kLive; }

  void hand_out(BlockOwner& from, size_t bytes) {
    owner = &from;
    requested = bytes;
    id = 0;
    marks = Marks{};
    change(State::kIdle, State::kLive);
  }
  void claim() { change(State::kLive, State::kClaimed); }
  void restore() { change<true>(State::kClaimed, State::kLive); }
  void hold() { change<true>(State::kClaimed, State::kPending); }
  void make_idle(State from = State::kClaimed) { change(from, State::kIdle); }

 private:
  // A release build checks only the changes that are off the fast path.
  template <bool kIsRare = false>
  void change(State from, State to) {
    if constexpr (kIsRare || kCheckedBuild) CHECK(state.load(std::memory_order_relaxed) == from);
    state.store(to, std::memory_order_release);
  }
};
static_assert(sizeof(Block) == 64);

}  // namespace gpumem
