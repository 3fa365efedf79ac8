// The life of streams, and the calls that wait for them.
#pragma once

#include "core/runtime/runtime.h"

namespace gpumem {

// Null if the stream is not a living context's. heap_of() opens a heap if need be.
Context* context_of(CUstream stream);
StreamHeap* heap_of(CUstream stream);

CUresult create_stream(Forward forward, const CUstream* stream, unsigned flags);
CUresult destroy_stream(Forward forward, CUstream stream);
CUresult begin_capture(Forward forward, CUstream stream, CUstreamCaptureMode mode);
CUresult wait_for_event(Forward forward, CUstream stream);
CUresult end_capture(Forward forward, CUstream stream);

// A wait retires frees, and is where a pool hands back what it holds beyond its bound.
CUresult synchronize_stream(Forward forward, CUstream stream);
CUresult synchronize_context(Forward forward, CUcontext handle = nullptr);
CUresult synchronize_event(Forward forward, CUevent event);

}  // namespace gpumem
