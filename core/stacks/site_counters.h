// Live bytes for each call site, now and at the peak, in constant time for each call.
#pragma once

#include <deque>
#include <utility>

#include "core/model/call_site.h"

namespace gpumem {

// A new peak only starts a new epoch. A site saves its bytes when it first changes after that.
class SiteCounters {
 public:
  // Site ids are small and dense. `counts` is false for a block that a failed free gives back.
  void allocate(uint32_t site, uint64_t bytes, bool counts = true) {
    SiteUsage& usage = change(site);
    usage.calls += counts ? 1 : 0;
    usage.allocated_bytes += counts ? bytes : 0;
    usage.live_bytes += bytes;
    ++usage.live_blocks;
    if ((live_ += bytes) <= peak_) return;
    peak_ = live_;
    ++epoch_;
  }

  void free(uint32_t site, uint64_t bytes) {
    SiteUsage& usage = change(site);
    usage.live_bytes -= bytes;
    --usage.live_blocks;
    live_ -= bytes;
  }

  size_t size() const { return entries_.size(); }
  SiteUsage usage(uint32_t site) const {
    SiteUsage usage = entries_[site].usage;
    if (entries_[site].epoch != epoch_) usage.bytes_at_peak = usage.live_bytes;
    return usage;
  }

 private:
  struct Entry {
    SiteUsage usage;
    uint64_t epoch = 0;
  };

  SiteUsage& change(uint32_t site) {
    if (site >= entries_.size()) entries_.resize(site + size_t{1});
    Entry& entry = entries_[site];
    if (std::exchange(entry.epoch, epoch_) != epoch_)
      entry.usage.bytes_at_peak = entry.usage.live_bytes;
    return entry.usage;
  }

  std::deque<Entry> entries_;  // It grows without a copy.
  uint64_t live_ = 0;
  uint64_t peak_ = 0;
  uint64_t epoch_ = 0;
};

}  // namespace gpumem
