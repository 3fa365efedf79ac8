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

// Whether work on this stream, if it is the legacy one, would come after a capturing stream's.
bool would_join(CUstream stream, const CUgraph_st& capture) {
  if (stream != stream->context->legacy) return false;
  return std::any_of(machine().streams.begin(), machine().streams.end(), [&](const auto& other) {
    return other.capture.get() == &capture && other.context == stream->context && other.blocking;
  });
}

// What new work on the stream would come after, but for cuCtxWaitEvent.
Clock clock_among_streams(CUstream stream) {
  CUcontext context = stream->context;
  Clock clock = stream->clock;
  if (stream->blocking) {
    merge(clock, stream == context->legacy ? context->blocking : context->legacy->clock);
  }
  return clock;
}

// Unconfirmed: a query or a wait ends the stream's own capture, in any mode.
CUresult begin_stream_wait(CUstream& stream) {
  SIM_TRY(begin_work(stream));
  return invalidate([&](const CUgraph_st& capture) { return &capture == stream->capture.get(); });
}

CUresult report(const Clock& clock) {
  if (!is_complete(clock)) return CUDA_ERROR_NOT_READY;
  machine().work.observe(clock);
  return CUDA_SUCCESS;
}

size_t pages_for_streams(CUcontext context, size_t more) {
  const size_t streams = std::ranges::count_if(machine().streams, [&](const CUstream_st& each) {
    return each.context == context && &each != context->legacy;
  });
  return round_up(streams + more, 4) / 4;
}

bool take_room_for_stream(CUcontext context) {
  if (!machine().has_trait("driver_pages") ||
      pages_for_streams(context, 1) <= context->stream_pages)
    return true;
  if (!take_memory(context->device, kPage)) return false;
  context->bytes += kPage;
  ++context->stream_pages;
  return true;
}

}  // namespace

void drop_unused_stream_pages(CUcontext context) {
  for (; context->stream_pages > pages_for_streams(context, 0); --context->stream_pages) {
    context->bytes -= kPage;
    return_memory(context->device, kPage);
  }
}

CUstream new_stream(CUcontext context, bool blocking) {
  Machine& m = machine();
  if (m.spare_streams.empty()) m.spare_streams.push_back(&m.streams.emplace_back());
  CUstream stream = m.spare_streams.back();  // A destroyed stream's handle is reused at once.
  m.spare_streams.pop_back();
  stream->context = context;
  stream->blocking = blocking;
  stream->id = m.next_id++;
  stream->queue->device = context->device;
  return stream;
}

// Unconfirmed: a capture ends with the stream that began it.
void destroy_stream(CUstream stream) {
  if (stream->capture && stream->capture->origin == stream) close_capture(stream->capture);
  // Driver 580 loses these for good.
  std::erase_if(machine().lingering, [&](const Lingering& each) { return each.stream == stream; });
  *stream = {};
  machine().spare_streams.push_back(stream);
}

// Their work goes on. Unconfirmed: blocks that linger on them go back at a later wait.
void end_per_thread_streams() {
  for (CUcontext context : machine().living_contexts()) {
    const auto own = context->per_thread.extract(thread_number());
    if (!own || own.mapped() == nullptr) continue;
    for (Lingering& block : machine().lingering) {
      if (block.stream == own.mapped()) block.stream = context->root()->legacy;
    }
    destroy_stream(own.mapped());
  }
}

CUresult resolve(CUstream& stream) {
  if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    return stream->context == nullptr ? CUDA_ERROR_INVALID_HANDLE : check(stream->context);
  }
  SIM_TRY(refuse_in_host_function());
  CUcontext context = current_context();
  SIM_TRY(check(context));
  CUstream& own =
      stream == CU_STREAM_PER_THREAD ? context->per_thread[thread_number()] : context->legacy;
  if (own == nullptr) {
    // Unconfirmed: the amount, and that it is kept until the context ends.
    const size_t bytes = machine().has_trait("stream_memory") ? kPerThreadStreamBytes : 0;
    if (!take_room_for_stream(context) || !take_memory(context->device, bytes))
      return CUDA_ERROR_OUT_OF_MEMORY;
    context->bytes += bytes;
    own = new_stream(context, true);
    if (stream == CU_STREAM_PER_THREAD) pthread_setspecific(machine().thread_end, own);
  }
  stream = own;
  return CUDA_SUCCESS;
}

CUresult begin_work(CUstream& stream) {
  SIM_TRY(resolve(stream));
  const CUresult refusal =
      invalidate([&](const CUgraph_st& capture) { return would_join(stream, capture); });
  return refusal == CUDA_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

Clock next_clock(CUstream stream) {
  Clock clock = clock_among_streams(stream);
  merge(clock, stream->context->barrier);
  if (stream->context->primary != nullptr) merge(clock, stream->context->primary->barrier);
  return clock;
}

void advance(CUstream stream, const Clock& clock) {
  merge(stream->clock, clock);
  merge(stream->context->all, clock);
  if (stream->context->primary != nullptr) merge(stream->context->primary->all, clock);
  if (stream->blocking) merge(stream->context->blocking, clock);
}

CUresult submit(CUstream stream, const std::vector<Access>& accesses, std::function<void()> run) {
  if (stream->capture) return CUDA_SUCCESS;  // Graphs are never run here.
  Clock clock = next_clock(stream);
  machine().work.submit(stream->queue, clock, with_backing(accesses), std::move(run));
  advance(stream, clock);
  return CUDA_SUCCESS;
}

CUresult check_event(CUevent event) {
  if (event == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (event->context == nullptr)
    violation("an event is used after it or its context was destroyed");
  return event->context->sticky;
}

// Unconfirmed: a capture on one device binds calls on the others in the same way.
CUresult refuse_if_unsafe_in_capture() {
  return invalidate([](const CUgraph_st& capture) {
    if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
    if (capture.thread == std::this_thread::get_id()) {
      return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture_mode == capture.mode;
  });
}

// Those that one of its streams began or has joined. A green context's streams do not count.
// Unconfirmed: it is the same when the capture began on another device.
CUresult end_captures_in(CUcontext context) {
  return invalidate([&](const CUgraph_st& capture) {
    return std::any_of(machine().streams.begin(), machine().streams.end(), [&](const auto& stream) {
      return stream.capture.get() == &capture && stream.context == context;
    });
  });
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  if (!take_room_for_stream(current_context())) return CUDA_ERROR_OUT_OF_MEMORY;
  *stream = new_stream(current_context(), (flags & CU_STREAM_NON_BLOCKING) == 0);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(resolve(stream));
  destroy_stream(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(resolve(stream));
  // Unconfirmed: this refusal is known only from those versions' headers.
  if (stream->context->primary != nullptr && machine().has_trait("cuda_12_5")) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  SIM_ENTER_INFALLIBLE();
  SIM_REQUIRE(id != nullptr);
  SIM_TRY(resolve(stream));
  *id = stream->id;
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  SIM_ENTER();
  SIM_TRY(begin_stream_wait(stream));
  SIM_TRY(report(stream->clock));
  flush_printed(stream->context);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  SIM_ENTER();
  SIM_TRY(begin_stream_wait(stream));
  SIM_TRY(refuse_if_unsafe_in_capture());
  // A stream with no work behind a context's barrier does not wait for it.
  SIM_TRY(wait_for(stream->clock, stream->context));
  release_lingering([&](CUstream freeing) { return freeing == stream; });
  trim_pools_after_wait();
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  SIM_ENTER();
  SIM_TRY(begin_work(stream));
  SIM_TRY(check_event(event));
  if (event->capture) {
    stream->capture = event->capture;
  } else if (stream->capture) {  // Unconfirmed: even if the event is complete.
    stream->capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  }
  if (stream == stream->context->legacy) advance(stream, clock_among_streams(stream));
  advance(stream, event->clock);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  Machine& m = machine();
  if (m.spare_events.empty()) m.spare_events.push_back(&m.events.emplace_back());
  *event = m.spare_events.back();
  m.spare_events.pop_back();
  (*event)->context = current_context();
  (*event)->timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  (*event)->sleeps = (flags & CU_EVENT_BLOCKING_SYNC) != 0;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(check_event(event));
  *event = {};
  if (machine().has_trait("reuse_events")) machine().spare_events.push_back(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  SIM_ENTER();
  SIM_TRY(begin_work(stream));
  wait_for_frees_in(stream->context);
  SIM_TRY(check_event(event));
  if (event->context->root() != stream->context->root()) return CUDA_ERROR_INVALID_HANDLE;
  event->clock = next_clock(stream);
  event->capture = stream->capture;
  if (stream->capture) return CUDA_SUCCESS;
  // An untimed event comes after the context's barrier and the legacy stream's work, but a wait for
  // its stream does not. On the legacy stream it still joins the blocking streams.
  if (event->timed) {
    advance(stream, event->clock);
  } else if (stream == stream->context->legacy) {
    advance(stream, clock_among_streams(stream));
  }
  return CUDA_SUCCESS;
}

// Unconfirmed: the flags matter only to graphs, which are never run here.
CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned /*flags*/) {
  return cuEventRecord(event, stream);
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
  return wait_for(event->clock, event->context, event->sleeps);  // Whatever the context's flags.
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  SIM_ENTER();
  *milliseconds = 0;  // There is no time here.
  SIM_TRY(report(start->clock));
  return report(end->clock);
}

// Unconfirmed: the codes for the legacy stream, and for one that is already capturing.
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  SIM_ENTER();
  SIM_TRY(resolve(stream));
  if (stream == stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  wait_for_frees_in(stream->context);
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
  // Unconfirmed: as documented, this refusal leaves the capture alone.
  for (const auto& capture : machine().captures) {
    if (would_join(stream, *capture)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
            : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                           : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}
