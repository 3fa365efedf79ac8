// With GPUMEM_USE_POOL=0: counts the blocks that a cache would hold, to estimate its hits.
#pragma once

#include <array>

#include "core/base/locks.h"
#include "core/blocks/size_bins.h"
#include "core/pools/size_classes.h"

namespace gpumem {

class ShadowCache {
 public:
  void note_free(size_t bytes) {
    const Lock lock(lock_);
    ++idle_[SizeBins::bin_of(size_class(bytes))];
  }

  // Whether a block of this size class, or up to twice as large, would have been there.
  bool would_hit(size_t bytes) {
    const Lock lock(lock_);
    const unsigned last = SizeBins::bin_of(2 * footprint(bytes));
    for (unsigned bin = SizeBins::bin_of(footprint(bytes)); bin <= last; ++bin) {
      if (idle_[bin] == 0) continue;
      --idle_[bin];
      return true;
    }
    return false;
  }

 private:
  SpinLock<Rank::kLeaf> lock_;
  std::array<uint32_t, SizeBins::kBins> idle_ GUARDED_BY(lock_){};
};

}  // namespace gpumem
