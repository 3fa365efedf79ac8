// Streams, events and capture.
#include <algorithm>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// Unlike a thread's id, this is never reused.
uint64_t thread_number() {
  thread_local const uint64_t number = machine().next_id++;
  return number;
}

CUresult invalidate(const std::function<bool(const CUgraph_st&)>& affected) {
  CUresult result = CUDA_SUCCESS;
  for (const auto& capture : machine().captures) {
    if (!affected(*capture)) continue;
    capture->invalidated = true;
    result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return result;
}

void close_capture(const std::shared_ptr<CUgraph_st> capture) {  // NOLINT: it drops the original.
  for (CUstream_st& stream : machine().streams) {
    if (stream.capture == capture) stream.capture = nullptr;
  }
  std::erase(machine().captures, capture);
}

CUresult check_event(CUevent event) {
  if (event->context == nullptr)
    violation("an event is used after it or its context was destroyed");
  return event->context->sticky;
}

CUresult begin_stream_wait(CUstream& stream) {
  SIM_TRY(resolve(stream));
  return invalidate([&](const CUgraph_st& capture) { return &capture == stream->capture.get(); });
}

CUresult report(const Clock& clock) {
  if (!is_complete(clock)) return CUDA_ERROR_NOT_READY;
  machine().work.finish(clock);
  return CUDA_SUCCESS;
}

}  // namespace

CUstream new_stream(CUcontext context, bool blocking) {
  Machine& m = machine();
  if (m.spare_streams.empty()) m.spare_streams.push_back(&m.streams.emplace_back());
  CUstream stream = m.spare_streams.back();  // A destroyed stream's handle is reused at once.
  m.spare_streams.pop_back();
  stream->context = context;
  stream->blocking = blocking;
  return stream;
}

void destroy_stream(CUstream stream) {
  if (stream->capture && stream->capture->origin == stream) close_capture(stream->capture);
  *stream = {};
  machine().spare_streams.push_back(stream);
}

CUresult resolve(CUstream& stream) {
  if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    return stream->context == nullptr ? CUDA_ERROR_INVALID_HANDLE : check(stream->context);
  }
  CUcontext context = current_context();
  SIM_TRY(check(context));
  CUstream& own =
      stream == CU_STREAM_PER_THREAD ? context->per_thread[thread_number()] : context->legacy;
  if (own == nullptr) own = new_stream(context, true);
  stream = own;
  return CUDA_SUCCESS;
}

Clock next_clock(CUstream stream) {
  CUcontext context = stream->context;
  Clock clock = stream->clock;
  merge(clock, context->barrier);
  if (stream->blocking) {
    merge(clock, stream == context->legacy ? context->blocking : context->legacy->clock);
  }
  return clock;
}

void advance(CUstream stream, const Clock& clock) {
  merge(stream->clock, clock);
  merge(stream->context->all, clock);
  if (stream->blocking) merge(stream->context->blocking, clock);
}

CUresult submit(CUstream stream, const std::vector<Access>& accesses, std::function<void()> run) {
  if (stream->capture) return CUDA_SUCCESS;  // Graphs are never run here.
  Clock clock = next_clock(stream);
  machine().work.submit(stream->queue, clock, accesses, std::move(run));
  advance(stream, clock);
  return CUDA_SUCCESS;
}

void wait_for(Clock clock) {  // NOLINT(performance-unnecessary-value-param): the lock is let go.
  Machine& m = machine();
  ++m.blocked_threads;
  m.changed.wait(m.mutex, [&] { return !is_held(clock); });
  --m.blocked_threads;
  m.work.finish(clock);
}

CUresult refuse_if_unsafe_in_capture() {
  return invalidate([](const CUgraph_st& capture) {
    if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
    if (capture.thread == std::this_thread::get_id()) {
      return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture_mode == capture.mode;
  });
}

CUresult end_captures_in(CUcontext context) {
  return invalidate([&](const CUgraph_st& capture) { return capture.origin->context == context; });
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  *stream = new_stream(current_context(), (flags & CU_STREAM_NON_BLOCKING) == 0);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(resolve(stream));
  lose_blocks_freed_on(stream);
  destroy_stream(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(resolve(stream));
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  SIM_ENTER();
  SIM_TRY(begin_stream_wait(stream));
  return report(stream->clock);
}

CUresult cuStreamSynchronize(CUstream stream) {
  SIM_ENTER();
  SIM_TRY(begin_stream_wait(stream));
  SIM_TRY(refuse_if_unsafe_in_capture());
  wait_for(
      stream->clock);  // A stream with no work behind a context's barrier does not wait for it.
  trim_pools_after_wait();
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  SIM_ENTER();
  SIM_TRY(resolve(stream));
  SIM_TRY(check_event(event));
  if (event->capture) {
    stream->capture = event->capture;
  } else if (stream->capture) {
    stream->capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  }
  advance(stream, event->clock);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  *event = &machine().events.emplace_back();
  (*event)->context = current_context();
  (*event)->timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(check_event(event));
  *event = {};
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  SIM_ENTER();
  SIM_TRY(resolve(stream));
  SIM_TRY(check_event(event));
  if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
  event->clock = next_clock(stream);
  event->capture = stream->capture;
  // Any other event comes after the legacy stream's work, but a wait for its stream does not.
  const bool is_work = event->timed || stream == stream->context->legacy;
  if (!stream->capture && is_work) advance(stream, event->clock);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  SIM_ENTER();
  SIM_TRY(check_event(event));
  SIM_TRY(refuse_if_unsafe_in_capture());
  if (event->capture) violation("an event that was recorded in a capture is queried");
  return report(event->clock);
}

CUresult cuEventSynchronize(CUevent event) {
  SIM_ENTER();
  SIM_TRY(check_event(event));
  SIM_TRY(refuse_if_unsafe_in_capture());
  wait_for(event->clock);
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  SIM_ENTER();
  *milliseconds = 0;  // There is no time here.
  SIM_TRY(report(start->clock));
  return report(end->clock);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  SIM_ENTER();
  SIM_TRY(resolve(stream));
  if (stream == stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture =
      std::make_shared<CUgraph_st>(CUgraph_st{stream, mode, std::this_thread::get_id()});
  machine().captures.push_back(stream->capture);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(resolve(stream));
  if (!stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (stream->capture->origin != stream) return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
  const bool invalidated = stream->capture->invalidated;
  close_capture(stream->capture);
  *graph = nullptr;
  return invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph /*graph*/) { return CUDA_SUCCESS; }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(resolve(stream));
  *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
            : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                           : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}
