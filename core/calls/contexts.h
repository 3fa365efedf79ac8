// The calls that make, join and end contexts.
#pragma once

#include <array>

#include "core/calls/parts.h"

namespace gpumem {

// A new context can have an old one's handle, so none is made until an ended one is forgotten:
// mutex_ is held across every call that may make or end one.
class ContextCalls : Parts {
 public:
  explicit ContextCalls(const Parts& parts) : Parts(parts) {}

  CUresult retain_primary(Forward forward, CUcontext* handle, CUdevice ordinal) {
    return make(forward, handle, ordinal, Registry::Origin::kPrimary);
  }
  CUresult release_primary(Forward forward, CUdevice ordinal);
  CUresult reset_primary(Forward forward, CUdevice ordinal);
  CUresult reset_and_release_primary(Forward forward, CUdevice ordinal);  // The first version.

  CUresult create(Forward forward, CUcontext* handle, CUdevice ordinal) {
    return make(forward, handle, ordinal, Registry::Origin::kCreated);
  }
  CUresult destroy(Forward forward, CUcontext handle);
  CUresult detach(Forward forward, CUcontext handle);

  CUresult create_green(Forward forward, CUgreenCtx* green, CUdevResourceDesc resources,
                        CUdevice ordinal);
  CUresult destroy_green(Forward forward, CUgreenCtx green);

  // For calls that may change whether a context's waits sleep.
  CUresult set_flags(Forward forward);

  // The current context gains or loses access to `owner`'s memory.
  CUresult enable_peer_access(Forward forward, CUcontext owner);
  CUresult disable_peer_access(Forward forward, CUcontext owner);

 private:
  enum class Ending { kOnPurpose, kLastRelease };

  CUresult make(Forward forward, CUcontext* handle, CUdevice ordinal, Registry::Origin origin);
  CUresult release(Forward forward, CUdevice ordinal) REQUIRES(mutex_);
  CUresult maybe_end(Context* context, Ending ending, Forward forward,
                     FunctionRef<bool(CUresult)> has_ended) REQUIRES(mutex_);
  void free_orphans();
  Context* primary_context(CUdevice ordinal);

  Mutex<Rank::kLifecycle> mutex_;
  // Of each primary context, by the program and by green contexts. Never more than the driver's own
  // count, so a release above 1 is not the last.
  std::array<int, kMostDevices> retains_ GUARDED_BY(mutex_){};
};

}  // namespace gpumem
