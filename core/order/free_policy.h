// Decides how each cudaFree in one context waits, and carries out the modes that do not.
#pragma once

#include "core/order/context_fences.h"
#include "core/settings/settings.h"

namespace gpumem {

class FreePolicy {
 public:
  FreePolicy(FreeMode mode, Ordering& ordering, ContextFences& fences)
      : mode_(mode), ordering_(ordering), fences_(fences) {}

  // kEventRequested means skip_wait(), kDeferredRequested means defer(), and the rest mean a wait.
  Reason choose();

  // Records the fence that the block is held back for.
  CUresult defer(Stamp& stamp);

  // May find that it has to wait after all, and then changes `reason`.
  CUresult skip_wait(Reason& reason);

 private:
  // Each skipped wait lets the host queue more work, and all of it holds up any other thread's next
  // kernel. So beside other threads, the host may be at most two windows of kernels ahead. The
  // window grows while kernels prove short, and closes when they prove long.
  struct Pace {
    unsigned steps = 0;  // Frees since the checkpoint that had a launch before them.
    unsigned short_steps = 0;
    Stamp checkpoint = 0;
  };

  template <typename Record>
  CUresult keep_pace(const Stamp& stamp, Record record);
  void note_wait(Duration waited, unsigned steps);

  const FreeMode mode_;
  Ordering& ordering_;
  ContextFences& fences_;

  SpinLock<Rank::kLeaf> lock_;
  Pace pace_ GUARDED_BY(lock_);
};

}  // namespace gpumem
