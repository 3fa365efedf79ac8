// The life of streams, their captures, and the calls that wait for them.
#pragma once

#include "core/calls/parts.h"

namespace gpumem {

struct StreamCalls : Parts {
  CUresult create(Forward forward, const CUstream* stream, unsigned flags);
  CUresult create_green(Forward forward, const CUstream* stream, CUgreenCtx /*green*/,
                        unsigned flags) {
    return create(forward, stream, flags);
  }
  CUresult destroy(Forward forward, CUstream stream);

  CUresult begin_capture(Forward forward, CUstream stream, CUstreamCaptureMode mode);
  CUresult end_capture(Forward forward, CUstream stream) {
    return ordering.captures.end(stream, forward);
  }

  // A wait retires frees, and is where a pool hands back what it holds beyond its bound.
  CUresult synchronize(Forward forward, CUstream stream);
  CUresult query_stream(Forward forward, CUstream stream);
  CUresult synchronize_context(Forward forward, CUcontext handle);
  CUresult synchronize_current(Forward forward) { return synchronize_context(forward, nullptr); }
  CUresult synchronize_event(Forward forward);

 private:
  CUresult retire_on_success(Forward forward, Stream* stream);
  void after_wait(CUstream stream, ContextFences* context);
};

}  // namespace gpumem
