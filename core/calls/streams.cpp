#include "core/calls/streams.h"

#include "core/driver/scopes.h"

namespace gpumem {

CUresult StreamCalls::create(Forward forward, const CUstream* stream, unsigned flags) {
  GPUMEM_TRY(rescue.retry(forward));
  ordering.activity.note_set_up();
  if ((flags & CU_STREAM_NON_BLOCKING) == 0) ordering.implicit.note_blocking_stream();
  // The handle may come from a context that another thread has ended, and is yet to forget.
  registry.streams.close(*stream);
  if (Context* context = registry.current_context())
    context->own_streams().note_programs_stream_made();
  return CUDA_SUCCESS;
}

CUresult StreamCalls::destroy(Forward forward, CUstream stream) {
  if (stream == nullptr || is_default_stream(stream)) return forward();
  if (const Context* context = observer == nullptr ? nullptr : registry.context_of(stream)) {
    context->device.tell(observer, context->device.event(Record::kStreamEnd, {}, stream));
  }
  if (Context* context = registry.current_context())
    context->own_streams().note_programs_stream_destroyed();
  if (Stream* known = registry.streams.find(stream)) {
    // After a fault this fails, and then the program's own call must return the fault.
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const bool is_ordinary = driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
                             status == CU_STREAM_CAPTURE_STATUS_NONE;
    Stamp stamp = 0;
    if (!known->all_retired() && is_ordinary) known->record_fence(stream, stamp);
    registry.streams.close(stream);
    if (OwnStreams& kept = known->context.own_streams(); kept.adopt(stream, is_ordinary)) {
      kept.destroy_finished();
      return CUDA_SUCCESS;
    }
  }
  return end_capture(forward, stream);
}

CUresult StreamCalls::begin_capture(Forward forward, CUstream stream, CUstreamCaptureMode mode) {
  if (stream == CU_STREAM_PER_THREAD) registry.watch_thread_end();
  return rescue.retry([&] {
    const Context* context = registry.context_of(stream);
    if (context == nullptr) return forward();
    return ordering.captures.begin(stream, context->device.properties.ordinal, mode, [&] {
      ordering.skipped_waits.complete();  // None is skipped from here on.
      return forward();
    });
  });
}

CUresult StreamCalls::synchronize(Forward forward, CUstream stream) {
  Stream* known = registry.known_stream(stream);
  GPUMEM_TRY(retire_on_success(forward, known));
  if (StreamHeap* heap = known != nullptr ? known->last_used() : nullptr) heap->note_wait();
  after_wait(stream, known != nullptr ? &known->context : registry.current_context());
  return CUDA_SUCCESS;
}

CUresult StreamCalls::query_stream(Forward forward, CUstream stream) {
  ordering.skipped_waits.complete();
  return retire_on_success(forward, registry.known_stream(stream));
}

CUresult StreamCalls::retire_on_success(Forward forward, Stream* stream) {
  const Stamp stamp = stream == nullptr || stream->all_retired() ? 0 : fence_clock.advance();
  GPUMEM_TRY(rescue.retry(forward));
  if (stream != nullptr) stream->timeline.retire(stamp);
  Activity::note_possible_wait();
  return CUDA_SUCCESS;
}

CUresult StreamCalls::synchronize_context(Forward forward, CUcontext handle) {
  Context* context = handle == nullptr ? registry.current_context() : registry.context(handle);
  GPUMEM_TRY(context == nullptr ? forward() : context->observe(forward));
  after_wait(nullptr, context);
  return CUDA_SUCCESS;
}

CUresult StreamCalls::synchronize_event(Forward forward) {
  GPUMEM_TRY(forward());
  after_wait(nullptr, registry.current_context());
  return CUDA_SUCCESS;
}

// A null `stream` stands for the whole device.
void StreamCalls::after_wait(CUstream stream, ContextFences* context) {
  if (context == nullptr) return;
  Device& device = static_cast<Context*>(context)->device;
  Activity::note_wait();
  reclaimer.evict_overdue(*static_cast<Context*>(context));
  reclaimer.after_wait(device);
  device.tell(observer, device.event(Record::kWait, {}, stream));
}

}  // namespace gpumem
