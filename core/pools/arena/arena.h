// A coalescing heap over mapped chunks, which stands in for one of the program's pools.
#pragma once

#include "core/pools/arena/chunks.h"
#include "core/pools/arena/stream.h"

namespace gpumem {

// It splits and coalesces ranges of addresses. Most calls need only their stream's heap; this class
// is the slow path, which moves bytes between the heaps and the driver. As a Pool, it serves
// cudaMalloc with GPUMEM_USE_VMM=1 or when that spills, and stands for all its heaps when memory is
// to go back.
//
// Invariant: every mapped byte is in one block that is not idle, in one heap, or in shared_, which
// all later work may use. mutex_ guards shared_ and the chunks.
class Arena final : public Pool {
 public:
  // A heap that the arena refills.
  class Heap final : public StreamHeap {
   public:
    Heap(Arena& arena, Stream* stream)
        : StreamHeap(arena.account, arena.table, arena.program_pool, stream), arena_(arena) {}

    Pool& store() override { return arena_; }
    Block* gather(const Request& request, size_t room, size_t& growth) override;
    CUresult create(const Request& request, Block*& block) override;
    void recycle(Block* block) override { arena_.recycle(block); }

   private:
    Arena& arena_;
  };

  Arena(Account& memory, BlockTable& blocks, const SkippedWaits& skipped_waits);

  ProgramPool program_pool;

  // Opens one if need be. The stream must be on this device.
  StreamHeap& heap_of(Stream& stream);
  const StableList<Heap>& streams() const { return streams_; }

  Block* reuse(const Request& request) override { return malloc_heap_.reuse(request); }
  Block* gather(const Request& request, size_t room, size_t& growth) override {
    return malloc_heap_.gather(request, room, growth);
  }
  CUresult create(const Request& request, Block*& block) override {
    return malloc_heap_.create(request, block);
  }
  void recycle(Block* block) override { malloc_heap_.put(block); }
  bool has_idle(Stamp /*freed_by*/) override { return held_bytes() > 0; }
  bool reclaim(const Goal& goal) override { return trim(goal, Chunks::Fit::kAtLeast), false; }
  size_t idle_bytes() const override {
    return program_pool.beyond_threshold(account, free_bytes(), held_bytes());
  }
  size_t unearned_bytes() const override { return excess(idle_bytes(), earned_); }
  size_t surplus_bytes() const override {
    if (!program_pool.has_threshold) return 0;
    // At most the quarter that the bound on the peak allows. An arena holds more only where busy
    // streams could not share their bytes, and the driver's pool would then hold it too.
    const size_t needed = std::max(most_needed_.get(), used_bytes());
    return std::min(excess(held_bytes(), idle_bytes() + needed), needed / 4);
  }
  size_t releasable_bytes() override { return free_chunk_bytes(true); }
  size_t spare_bytes() override { return free_chunk_bytes(false); }
  CUresult open_to(const CUmemAccessDesc& access) override;
  Duration time_saved() override;
  void check_invariants() override;

  // As cuMemPoolTrimTo: never below `bytes_to_keep`.
  void trim_to(size_t bytes_to_keep) {
    trim({[&] { return excess(held_bytes(), bytes_to_keep); }}, Chunks::Fit::kAtMost);
  }

  // As the chunks' methods of these names.
  bool bring_one_back(CUstream stream) {
    const Lock lock(mutex_);
    return chunks_.bring_one_back(stream);
  }
  bool exchange(Span on_host, Span on_card, CUstream stream) {
    const Lock lock(mutex_);
    vacate_moved();  // A chunk that has moved is at two addresses until then.
    return moved_.empty() && chunks_.exchange(on_host, on_card, stream);
  }
  void list_largest(std::vector<Span>& on_host, std::vector<Span>& on_card) {
    const Lock lock(mutex_);
    chunks_.list_largest(on_host, on_card);
  }
  bool is_on_host(Span span) {
    const Lock lock(mutex_);
    return chunks_.is_on_host(span);
  }

  // Makes an arena that holds nothing like a new one, to stand in for `pool`.
  void start_afresh(CUmemoryPool pool);

  // These four read only what is thread-safe.
  bool contains(Address address) const NO_LOCK_ANALYSIS { return chunks_.contains(address); }
  size_t held_bytes() const NO_LOCK_ANALYSIS { return chunks_.bytes(); }
  size_t bytes_on_host() const NO_LOCK_ANALYSIS { return chunks_.bytes_on_host(); }
  size_t free_bytes() const NO_LOCK_ANALYSIS;  // In no block, whatever the threshold is.

  size_t peak_held_bytes() const { return peak_held_; }
  void reset_peak_held() { peak_held_ = held_bytes(); }

 private:
  // Up to here the arena grows rather than take from other streams, which would only take it back.
  static constexpr size_t kSlack = 32 * kMiB;

  // Gives the stream a range of at least `size` from the idle bytes that it may have, if it can.
  // A small arena would rather grow than take from other streams, unless `at_any_size`.
  bool find_idle(StreamHeap& stream, size_t size, bool at_any_size) REQUIRES(mutex_);

  // The same by growing too, never waiting for the device or ordering streams.
  CUresult refill(StreamHeap& stream, size_t size, const Request& request, bool& grew);

  // A last resort: makes the stream wait for others so that it can have what they freed.
  bool borrow(StreamHeap& heap, CUstream stream, size_t size);

  size_t used_bytes() const { return excess(held_bytes(), free_bytes()); }
  StreamHeap* existing_heap(const StreamFences& stream) const;
  void trim(const Goal& goal, Chunks::Fit fit);
  size_t free_chunk_bytes(bool look_at_all);
  bool adopt(StreamHeap& heap, StreamHeap& from, Stamp until, size_t size, bool one_range = false)
      REQUIRES(mutex_);
  void give_all_shared(StreamHeap& stream) REQUIRES(mutex_);
  bool supply(StreamHeap& stream, size_t size) REQUIRES(mutex_);
  bool supply_from_others(StreamHeap& stream, size_t size) REQUIRES(mutex_);
  bool collect(StreamHeap& stream, Stamp until, size_t smallest = 0) REQUIRES(mutex_);
  void look_at_contexts();
  void unmap_shared(size_t wanted, Stamp until, Chunks::Fit fit) REQUIRES(mutex_);

  // In arena_growth.cpp.
  CUresult grow(StreamHeap& stream, size_t size, size_t most_extra, Overflow* overflow)
      REQUIRES(mutex_);
  bool should_move_chunks(const StreamHeap& stream, size_t needed, size_t growth) REQUIRES(mutex_);
  void share_growth(StreamHeap& stream, size_t size, Span growth) REQUIRES(mutex_);
  Span choose_growth(StreamHeap& stream, size_t size, size_t least, size_t spare = 0)
      REQUIRES(mutex_);
  CUresult find_room(StreamHeap& stream, size_t size, size_t least, size_t spare, Span& room)
      REQUIRES(mutex_);
  bool rearrange(StreamHeap& stream, size_t size, size_t& missing) REQUIRES(mutex_);
  bool move_free_chunks(StreamHeap& stream, Span room, size_t size) REQUIRES(mutex_);
  void vacate_moved(size_t most_bytes = SIZE_MAX) REQUIRES(mutex_);

  const SkippedWaits& skipped_waits_;
  StableList<Heap> streams_;
  Heap& malloc_heap_;

  Mutex<Rank::kStorage> mutex_;
  Chunks chunks_ GUARDED_BY(mutex_);
  FreeRanges shared_ GUARDED_BY(mutex_);

  // Work may use moved chunks where they were until `user`, if any, has retired the stamp. Until
  // then they are not unmapped where they are now, as that would free nothing.
  struct Moved {
    Span span;  // Empty if this only follows chunks that have moved once more.
    StreamHeap* user;
    Stamp stamp;
    Span now_at{};
  };
  std::vector<Moved> moved_ GUARDED_BY(mutex_);

  // Bytes are earned when the arena has to grow again by what it has just given back.
  Relaxed<size_t> earned_;
  size_t given_back_ GUARDED_BY(mutex_) = 0;
  Stamp given_back_at_ GUARDED_BY(mutex_) = 0;

  Relaxed<size_t> peak_held_;
  Relaxed<size_t> most_needed_;  // The most bytes in use at a grow(). A trim lowers it.
  const StreamHeap* last_refilled_ GUARDED_BY(mutex_) = nullptr;
  size_t refills_in_a_row_ GUARDED_BY(mutex_) = 0;
  Time no_remap_until_ GUARDED_BY(mutex_);
};

// One context's cudaMalloc blocks from the arena.
class ArenaMalloc final : public Pool {
 public:
  ArenaMalloc(Arena& arena, ContextFences& owner)
      : Pool({.backing = Backing::kMapping}, arena.account, arena.table, &owner), arena_(arena) {}

  Block* reuse(const Request& request) override {
    Block* block = arena_.reuse(request);
    if (block != nullptr) hits_ += 1;
    return block;
  }
  Block* gather(const Request& request, size_t room, size_t& growth) override {
    return arena_.gather(request, room, growth);
  }
  CUresult create(const Request& request, Block*& block) override {
    return arena_.create(request, block);
  }
  void recycle(Block* block) override { arena_.recycle(block); }
  Pool& store() override { return arena_; }
  void lose(Block* block) override { recycle(block); }  // A mapping outlives its context.
  CUresult open_to(const CUmemAccessDesc& access) override { return arena_.open_to(access); }
  Duration time_saved() override { return kQuickestMallocPair * hits_.get(); }

 private:
  static constexpr Duration kQuickestMallocPair{2500};  // The driver's, less the wait.

  Arena& arena_;
  Relaxed<int64_t> hits_;
};

}  // namespace gpumem
