// One device's coalescing heap over mapped chunks.
#pragma once

#include "core/pools/arena/chunks.h"
#include "core/pools/arena/stream_heap.h"

namespace gpumem {

// Every mapped byte is in a live block, in one stream's heap, or in the shared ranges, which all
// later work may use. This class is the slow path: it moves bytes between those and the driver.
class Arena {
 public:
  Arena(Account& account, BlockTable& table, SkippedWaits& skipped_waits, CUdevice device);

  StreamHeap& add_stream(ContextFences& context);
  const StableList<StreamHeap>& streams() const { return streams_; }

  // For cudaMalloc with GPUMEM_USE_VMM=1.
  StreamHeap& malloc_heap() { return malloc_heap_; }

  // Gives the stream a range of at least `size`, never waiting for the device or ordering streams.
  CUresult refill(StreamHeap& stream, size_t size, bool& grew);

  // A last resort: makes the stream wait for others so that it can have what they freed.
  bool borrow(StreamHeap& heap, CUstream stream, size_t size);

  // Worked out under the lock, or two trims would each release the same excess.
  using Wanted = FunctionRef<size_t()>;

  // Unmaps up to about `wanted` bytes that are retired and were freed by `until`.
  void trim(Wanted wanted, Stamp until = kEndOfTime) { trim(wanted, until, Chunks::Fit::kAtLeast); }

  // As cuMemPoolTrimTo: never below `bytes_to_keep`.
  void trim_to(size_t bytes_to_keep) {
    trim([&] { return excess(held_bytes(), bytes_to_keep); }, kEndOfTime, Chunks::Fit::kAtMost);
  }

  // What trim() could unmap once all work is complete.
  size_t releasable_bytes();

  CUresult set_access(const CUmemAccessDesc& access);

  bool contains(Address address) const { return chunks_.contains(address); }
  size_t held_bytes() const { return chunks_.bytes(); }
  size_t idle_bytes() const;
  size_t peak_held_bytes() const { return peak_held_; }
  void reset_peak_held() { peak_held_ = held_bytes(); }

 private:
  void trim(Wanted wanted, Stamp until, Chunks::Fit fit);
  void give_all_shared(StreamHeap& stream) REQUIRES(mutex_);
  bool supply(StreamHeap& stream, size_t size) REQUIRES(mutex_);
  bool supply_from_others(StreamHeap& stream, size_t size) REQUIRES(mutex_);
  bool collect(StreamHeap& stream, Stamp until, size_t smallest = 0) REQUIRES(mutex_);
  void look_at_contexts();
  CUresult grow(StreamHeap& stream, size_t size) REQUIRES(mutex_);
  Span choose_growth(StreamHeap& stream, size_t size, size_t least) REQUIRES(mutex_);
  void make_room(StreamHeap& stream, Span growth, size_t size) REQUIRES(mutex_);
  void unmap_shared(size_t wanted, Stamp until, Chunks::Fit fit) REQUIRES(mutex_);

  Account& account_;
  BlockTable& table_;
  SkippedWaits& skipped_waits_;
  const uint8_t device_;
  StableList<StreamHeap> streams_;
  StreamHeap& malloc_heap_;

  Mutex<Rank::kStorage>
      mutex_;  // Guards chunks_ and shared_, except for their thread-safe members.
  Chunks chunks_;
  FreeRanges shared_;
  Relaxed<size_t> peak_held_;
  const StreamHeap* last_refilled_ GUARDED_BY(mutex_) = nullptr;
  size_t refills_in_a_row_ GUARDED_BY(mutex_) = 0;
  Time no_remap_until_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
