// The calls that make, join and end contexts.
#pragma once

#include "core/driver/driver.h"

namespace gpumem {

CUresult retain_primary_context(Forward forward, CUcontext* handle, CUdevice ordinal);
CUresult release_primary_context(Forward forward, CUdevice ordinal);
CUresult reset_primary_context(Forward forward, CUdevice ordinal);
CUresult reset_and_release_primary_context(Forward forward,
                                           CUdevice ordinal);  // The first version.

// For calls that may change whether a context's waits sleep.
CUresult set_context_flags(Forward forward);

CUresult create_context(Forward forward, CUcontext* handle, CUdevice ordinal);
CUresult destroy_context(Forward forward, CUcontext handle);
CUresult detach_context(Forward forward, CUcontext handle);

CUresult create_green_context(Forward forward, CUgreenCtx* green, CUdevice ordinal);
CUresult destroy_green_context(Forward forward, CUgreenCtx green);

// The current context gains or loses access to `owner`'s memory.
CUresult enable_peer_access(Forward forward, CUcontext owner, unsigned flags);
CUresult disable_peer_access(Forward forward, CUcontext owner);

}  // namespace gpumem
