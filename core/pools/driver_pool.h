// The device's default pool in the driver, which serves everything with GPUMEM_USE_ASYNC=1.
#pragma once

#include <vector>

#include "core/pools/pool.h"

namespace gpumem {

// The driver does the pooling. This class passes cudaMallocAsync on, keeps the account in step, and
// trims. Invariant: the account includes held_, the pool's size when last asked. mutex_ guards it.
class DriverPool final : public Pool {
 public:
  DriverPool(Account& memory, BlockTable& blocks, const ProgramPool& pool)
      : Pool({.backing = Backing::kDriverPool, .caches = false, .stream_ordered = true}, memory,
             blocks, nullptr),
        handle(pool.handle),
        program_pool_(pool) {}

  // Makes the pool keep what is freed, until reclaim().
  CUresult raise_threshold() const;

  CUresult create(const Request& request, Block*& block) override;
  bool has_idle(Stamp freed_by) override;
  bool reclaim(const Goal& goal) override;
  size_t idle_bytes() const override;
  size_t releasable_bytes() override { return excess(held_bytes(), used_); }
  CUresult open_to(const CUmemAccessDesc& access) override {
    return driver.cuMemPoolSetAccess(handle, &access, 1);
  }
  void check_invariants() override;

  // Makes the record for a block that the pool has just given.
  Block* note_allocation(Address address, size_t bytes);
  void uncount(const Block& block) override { used_ -= block.size; }

  // The driver frees a block only while some context is current. These keep one until then.
  void add_orphan(Address address);
  bool free_orphans();  // False if there were none.

  CUmemPoolHandle_st* const handle;

 private:
  size_t held_bytes() const;
  bool update_held() REQUIRES(mutex_);

  const ProgramPool& program_pool_;
  std::atomic<size_t> used_{0};  // The driver's own count misses what cuMemFree frees.
  Mutex<Rank::kStorage> mutex_;
  size_t held_ GUARDED_BY(mutex_) = 0;
  size_t recent_peak_ GUARDED_BY(mutex_) = 0;
  Stamp last_near_peak_ GUARDED_BY(mutex_) = 0;
  std::vector<Address> orphans_ GUARDED_BY(mutex_);
};

// One context's cudaMalloc blocks from that pool, by way of a stream of gpumem's own.
class DriverPoolMalloc final : public Pool {
 public:
  DriverPoolMalloc(DriverPool& upstream, ContextFences& owner, const SkippedWaits& skipped_waits)
      : Pool({.backing = Backing::kDriverPool}, upstream.account, upstream.table, &owner),
        upstream_(upstream),
        skipped_waits_(skipped_waits) {}

  CUresult create(const Request& request, Block*& block) override;
  void recycle(Block* block) override;
  void lose(Block* block) override;
  CUresult open_to(const CUmemAccessDesc& access) override { return upstream_.open_to(access); }

 private:
  void uncount(const Block& block) override { upstream_.uncount(block); }

  DriverPool& upstream_;
  const SkippedWaits& skipped_waits_;
};

}  // namespace gpumem
