// Questions about the calling thread's CUDA state, and changes to it that last for one scope.
#pragma once

#include "core/driver/driver.h"

namespace gpumem {

inline CUcontext current_context_handle() {
  CUcontext handle = nullptr;
  return driver.cuCtxGetCurrent(&handle) == CUDA_SUCCESS ? handle : nullptr;
}

// Null if the stream is not a living context's.
inline CUcontext context_handle_of(CUstream stream) {
  CUcontext handle = nullptr;
  if (driver.cuStreamGetCtx(stream, &handle) == CUDA_SUCCESS) return handle;
  // CUDA 12.5 to 12.8 answer for a green context's stream only in this way.
  CUgreenCtx green = nullptr;
  const bool found = driver.cuStreamGetCtx_v2 != nullptr &&
                     driver.cuStreamGetCtx_v2(stream, &handle, &green) == CUDA_SUCCESS &&
                     (green == nullptr || driver.cuCtxFromGreenCtx(&handle, green) == CUDA_SUCCESS);
  return found ? handle : nullptr;
}

inline bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver.cuStreamIsCapturing(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// The driver runs host callbacks on threads of its own, where it refuses to allocate or free. So a
// thread that it has once answered is the program's.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool is_programs_thread = false;

inline bool in_host_callback() {
  if (is_programs_thread) return false;
  int devices = 0;
  is_programs_thread = driver.cuDeviceGetCount(&devices) != CUDA_ERROR_NOT_PERMITTED;
  return !is_programs_thread;
}

// Makes a context current.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context)
      : pushed_(context != current_context_handle() &&
                driver.cuCtxPushCurrent(context) == CUDA_SUCCESS) {}
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (pushed_) driver.cuCtxPopCurrent(&popped);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_;
};

// Lets this thread query, wait and free without ending a capture, its own or another thread's.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver.cuThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { driver.cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

  CUstreamCaptureMode mode_before() const { return mode_; }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace gpumem
