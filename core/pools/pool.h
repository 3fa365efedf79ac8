// Where blocks come from, and where they go when they are freed.
#pragma once

#include <cstring>

#include "core/blocks/block_records.h"
#include "core/blocks/block_table.h"
#include "core/driver/array_shape.h"
#include "core/driver/scopes.h"
#include "core/order/context_fences.h"
#include "core/pools/memory_kind.h"
#include "core/pools/overflow.h"
#include "core/pools/program_pool.h"

namespace gpumem {

// One of the program's allocating calls.
struct Request {
  Call call;
  size_t bytes;
  void* result;               // Where the program wants the address.
  Forward forward;            // Its own call, which writes there.
  CUstream stream = nullptr;  // Null unless the call is stream-ordered.
  unsigned flags = 0;         // For pinned and managed memory.
  CUmemoryPool named_pool = nullptr;
  const ArrayShape* shape = nullptr;
  bool is_retry = false;  // Memory has run out, and what could be given back at once has been.
  size_t most_extra = SIZE_MAX;  // What create() may take beyond the whole pages that it needs.
  Overflow* overflow = nullptr;  // If set, an arena puts there what does not fit on the card.
  bool spares_headroom = false;  // It is to spill rather than take the card's last bytes.

  Address address() const {
    Address address = 0;
    std::memcpy(&address, result, sizeof address);
    return address;
  }
  void set_address(Address address) const { std::memcpy(result, &address, sizeof address); }
};

// A pool gets memory from the driver, and may keep it for reuse. It does not wait for the device,
// retry, count calls or enforce bounds: the Allocator and the Reclaimer do that for every pool.
//
// Invariant: the account's held bytes include every block that the pool has, live or idle. Every
// method is thread-safe. A pool is never deleted, and its blocks are idle unless a method says so.
class Pool : public BlockOwner {
 public:
  // What the driver knows of a block.
  enum class Backing {
    kAllocation,  // It is one allocation, which the program's own free can give back.
    kMapping,     // Nothing: it is part of some memory that gpumem has mapped.
    kDriverPool,  // It is from the device's default pool.
  };
  struct Traits {
    const MemoryKind& kind = kDeviceMemory;
    Backing backing = Backing::kAllocation;
    bool caches = true;                 // If not, the program's own calls allocate and free.
    bool stream_ordered = false;        // As cudaMallocAsync's blocks, which outlive their context.
    ProgramPool* stands_for = nullptr;  // Its blocks count as that pool's, unknown to the driver.
    unsigned flags = 0;                 // Those that its blocks were asked for with.
  };

  // What reclaim() is to give back: about wanted() bytes, which is asked again under the pool's
  // lock, of those that were freed by that stamp.
  struct Goal {
    FunctionRef<size_t()> wanted;
    Stamp freed_by = kEndOfTime;
    bool is_for_bound = false;  // It may be wanted again, and would then be earned.
    CUstream stream = nullptr;  // If set, an allocation is freed on it, which does not wait.
  };

  // `owner` is null for a pool that serves a whole device.
  Pool(const Traits& facts, Account& memory, BlockTable& blocks, ContextFences* owner)
      : traits(facts), account(memory), table(blocks), context(owner) {}
  virtual ~Pool() = default;

  // An idle block of at least the request's size, with no driver call, or null.
  virtual Block* reuse(const Request& /*request*/) { return nullptr; }

  // The same, by whatever it takes short of holding more memory. Otherwise it may lower `growth`,
  // the bytes that create() would have to take. It need not try hard if those fit in `room`.
  virtual Block* gather(const Request& /*request*/, size_t /*room*/, size_t& /*growth*/) {
    return nullptr;
  }

  // Whether idle blocks should go before create(). A Goal asks for the small ones that spoil the
  // driver's packing with the stamp kInTheWay, and for one that a full cache can spare with
  // kToSpare.
  enum class Clearing {
    kNone,
    kOne,     // One to spare, if the context is idle, and then ask again.
    kIfIdle,  // A slice of them, if the context is idle.
    kSlice,   // A slice, even if it is busy.
    kMore,    // The same, and then ask again.
  };
  static constexpr Stamp kInTheWay = kEndOfTime - 1;
  static constexpr Stamp kToSpare = kEndOfTime - 2;
  virtual Clearing clearing_for(const Request& /*request*/) { return Clearing::kNone; }

  // As reuse(), with more memory from the driver. It counts the miss. The caller enters the block
  // in the table. kRefused means that the driver may still be able to serve the call by itself.
  virtual CUresult create(const Request& request, Block*& block) = 0;

  // The program has freed this claimed block, whatever becomes of it.
  virtual void note_free(const Block& /*block*/) {}

  // Whether its own rules let it keep this freed block. Its memory has bounds besides.
  virtual bool would_keep(const Block& /*block*/) const { return true; }

  // Takes a freed block back. All later work must be ordered after its last use.
  virtual void recycle(Block* block) { drop(block); }

  // Puts a block in the table, as BlockTable::insert does.
  Block* enter(Block* block) {
    const bool mapped = traits.backing == Backing::kMapping;
    return table.insert(block, !answers_for_pointers() ? Block::Sorted::kNever
                               : mapped                ? Block::Sorted::kOnDemand
                                                       : Block::Sorted::kAlways);
  }

  // Gives a block in any state to the driver, by a call that frees it. On failure nothing has
  // changed. The record stays the caller's.
  CUresult release(Block* block, Forward free) {
    table.erase(block);  // First: another thread may get this address as soon as it is free.
    const bool leaves_card = traits.backing != Backing::kDriverPool;
    const CUresult result =
        leaves_card
            ? account.statistics.driver_releases.time([&] { return undo_create(*block, free); })
            : free();
    result == CUDA_SUCCESS ? uncount(*block) : void(enter(block));
    return result;
  }

  // The driver has freed the block by itself.
  void drop(Block* block) {
    table.erase(block);
    uncount(*block);
    recycle_record(block);
  }

  // The pool's context has ended. The first is called for each block that was not idle.
  virtual void lose(Block* block) { drop(block); }
  virtual void lose_idle() {}

  // In a forked child, which cannot use the pool and should not keep its idle host pages alive.
  virtual void forget_in_child() {}

  // Whether reclaim() could find anything.
  virtual bool has_idle(Stamp /*freed_by*/) { return false; }

  // With Backing::kAllocation it gives back one block, since that waits for the context, and
  // returns whether it did. Any other pool does all that it can, and never waits.
  virtual bool reclaim(const Goal& /*goal*/) { return false; }

  // What counts towards the bound on idle bytes. It is asked at every cudaFree.
  virtual size_t idle_bytes() const { return 0; }

  // The part of that which the program has not earned, and what keeping a block would add to it.
  virtual size_t unearned_bytes() const { return 0; }
  virtual size_t cost_of_keeping(const Block& block) { return block.size; }

  // Free bytes that a release threshold keeps, beyond what the driver's pool would have taken.
  // They are not in idle_bytes(), and must not raise the bound on the peak.
  virtual size_t surplus_bytes() const { return 0; }

  // What reclaim() could give back once all work is complete: at most, and at least. The second
  // takes no longer with more blocks, and is exact once the program has freed them all.
  virtual size_t releasable_bytes() { return idle_bytes(); }
  virtual size_t spare_bytes() { return releasable_bytes(); }

  // What the driver holds beyond the blocks' sizes, and the part of it that live blocks keep.
  struct Padding {
    size_t all = 0;
    size_t live = 0;
  };
  virtual Padding padding() { return {}; }

  // Lets another device use the blocks, if enabling peer access does not do that by itself.
  virtual CUresult open_to(const CUmemAccessDesc& /*access*/) { return CUDA_SUCCESS; }

  // An estimate of how much longer the driver would have taken over its hits.
  virtual Duration time_saved() { return {}; }

  // Ends the process if one does not hold.
  virtual void check_invariants() {}

  // The pool that stands for this one's idle bytes when memory is to go back.
  virtual Pool& store() { return *this; }

  bool answers_for_pointers() const { return traits.caches && &traits.kind != &kArrayMemory; }
  bool is_managed() const { return &traits.kind == &kManagedMemory; }
  bool is_stream_heap() const { return traits.stands_for != nullptr; }
  UsageCounter::Gauge* gauge() const {
    return is_stream_heap() ? &traits.stands_for->usage : nullptr;
  }

  const Traits traits;
  Account& account;
  BlockTable& table;
  ContextFences* const context;

 protected:
  // For reclaim(): frees the whole allocation that `take` finds, if any, on `stream` if that is
  // set.
  bool release_idle(FunctionRef<Block*()> take, CUstream stream) {
    const RelaxedCapture relaxed;
    ++account.evictions;
    Block* block = take();
    const auto free = [&] {
      return stream != nullptr ? driver.cuMemFreeAsync(block->address, stream)
                               : traits.kind.release(block->address);
    };
    const bool released = block != nullptr && release(block, free) == CUDA_SUCCESS;
    --account.evictions;
    if (block != nullptr) released ? recycle_record(block) : recycle(block);
    return released;
  }

  // For release(). `free` suits any block that the driver allocated in the usual way.
  virtual CUresult undo_create(const Block& /*block*/, Forward free) { return free(); }

  // The block is now held, and no longer held.
  void count_held(const Block& block) {
    account.add_held(block.size);
    if (is_managed()) raise_to(account.peak_managed, account.managed += block.size);
  }
  virtual void uncount(const Block& block) {
    account.remove_held(block.size);
    if (is_managed()) account.managed -= block.size;
  }
};

// For a block that is not idle.
inline Pool& pool_of(const Block& block) { return *static_cast<Pool*>(block.owner.get()); }

}  // namespace gpumem
