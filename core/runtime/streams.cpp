#include "core/runtime/streams.h"

#include "core/runtime/out_of_memory.h"
#include "core/runtime/recording.h"
#include "core/runtime/trim.h"

namespace gpumem {
namespace {

// Null if the stream has never needed a heap.
StreamHeap* existing_heap(CUstream stream) {
  Runtime& process = runtime();
  if (!is_default_stream(stream)) return process.streams.find(stream);
  Context* context = process.current_context();
  if (context == nullptr) return nullptr;
  if (stream == CU_STREAM_LEGACY) return &context->legacy_stream;
  return last_thread_stream.context == context ? last_thread_stream.heap : nullptr;
}

// A null `stream` stands for the whole device.
void after_wait(CUstream stream, Device& device) {
  Activity::note_wait();
  trim_pool_after_wait(device);
  record_on_stream(Record::kWait, stream, device);
}

void after_wait(CUstream stream) {
  if (Context* context = runtime().current_context()) after_wait(stream, context->device);
}

}  // namespace

Context* context_of(CUstream stream) {
  Runtime& process = runtime();
  if (is_default_stream(stream)) return process.current_context();
  if (const StreamHeap* heap = process.streams.cached(stream)) {
    return process.known_context(heap->context()->handle());
  }
  return process.context(context_handle_of(stream));
}

StreamHeap* heap_of(CUstream stream) {
  if (StreamHeap* heap = existing_heap(stream)) return heap;
  Context* context = context_of(stream);
  return context == nullptr ? nullptr : &runtime().streams.find_or_open(stream, *context);
}

CUresult create_stream(Forward forward, const CUstream* stream, unsigned flags) {
  GPUMEM_TRY(retry_on_any_device(forward));
  if ((flags & CU_STREAM_NON_BLOCKING) == 0) runtime().order.implicit.note_blocking_stream();
  // The handle may come from a context that another thread has ended, and is yet to forget.
  runtime().streams.close(*stream);
  return CUDA_SUCCESS;
}

CUresult destroy_stream(Forward forward, CUstream stream) {
  if (stream == nullptr || is_default_stream(stream)) return forward();
  Runtime& process = runtime();
  if (process.recorder) {
    if (const Context* context = context_of(stream))
      record_on_stream(Record::kStreamEnd, stream, context->device);
  }
  if (StreamHeap* heap = process.streams.find(stream)) {
    const bool capturing = process.order.captures.any_open() && is_capturing(stream);
    Stamp stamp = 0;
    if (!heap->all_retired() && !capturing) heap->record_fence(stream, stamp);
    Context* context = process.known_context(heap->context()->handle());
    process.streams.close(stream);
    if (context != nullptr && context->closing_streams.adopt(stream, capturing)) {
      context->closing_streams.destroy_finished();
      return CUDA_SUCCESS;
    }
  }
  return process.order.captures.end(stream, forward);
}

CUresult begin_capture(Forward forward, CUstream stream, CUstreamCaptureMode mode) {
  Runtime& process = runtime();
  if (stream == CU_STREAM_PER_THREAD) process.watch_thread_end();
  return retry_on_any_device([&] {
    const Context* context = context_of(stream);
    if (context == nullptr) return forward();
    return process.order.captures.begin(stream, context->device.properties.ordinal, mode, [&] {
      process.order.skipped_waits.complete();  // None is skipped from here on.
      return forward();
    });
  });
}

CUresult wait_for_event(Forward forward, CUstream stream) {
  Captures& captures = runtime().order.captures;
  return retry_on_any_device([&] {
    const Context* context = captures.any_open() ? context_of(stream) : nullptr;
    if (context == nullptr) return forward();
    return captures.maybe_join(stream, context->device.properties.ordinal, forward);
  });
}

CUresult end_capture(Forward forward, CUstream stream) {
  return runtime().order.captures.end(stream, forward);
}

CUresult synchronize_stream(Forward forward, CUstream stream) {
  StreamHeap* heap = existing_heap(stream);
  const Stamp stamp = heap == nullptr || heap->all_retired() ? 0 : fence_clock.advance();
  GPUMEM_TRY(retry_on_any_device(forward));
  if (heap == nullptr) {
    after_wait(stream);
  } else {
    heap->timeline()->retire(stamp);
    after_wait(stream, *runtime().device(heap->device()));
  }
  return CUDA_SUCCESS;
}

CUresult synchronize_context(Forward forward, CUcontext handle) {
  Context* context = handle == nullptr ? runtime().current_context() : runtime().context(handle);
  if (context == nullptr) return forward();
  GPUMEM_TRY(context->fences.observe(forward));
  after_wait(nullptr, context->device);
  return CUDA_SUCCESS;
}

CUresult synchronize_event(Forward forward, CUevent /*event*/) {
  GPUMEM_TRY(forward());
  after_wait(nullptr);
  return CUDA_SUCCESS;
}

}  // namespace gpumem
