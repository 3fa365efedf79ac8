#include "core/registry/stream_table.h"

#include "core/driver/scopes.h"

namespace gpumem {
namespace {

// 0 if the driver cannot say.
unsigned long long own_stream_id(const Context& context) {
  const ContextScope scope(context.handle());
  unsigned long long id = 0;
  return driver.cuStreamGetId != nullptr &&
                 driver.cuStreamGetId(CU_STREAM_PER_THREAD, &id) == CUDA_SUCCESS
             ? id
             : 0;
}

// Without a fence, what an ended thread has freed could come back only when its context is idle.
// False if the driver has ended the stream already: a fence on a new one would cover nothing.
bool fence_own_stream(Context& context, StreamHeap& heap) {
  if (heap.all_retired()) return true;
  {
    const Gate::Pass alive(context.lifetime());
    if (!alive) return true;
    if (heap.thread_stream_id == 0 || own_stream_id(context) != heap.thread_stream_id) return false;
  }
  const ContextScope scope(context.handle());
  Stamp stamp = 0;
  if (!is_capturing(CU_STREAM_PER_THREAD)) heap.record_fence(CU_STREAM_PER_THREAD, stamp);
  return true;
}

}  // namespace

StreamHeap* StreamTable::find(CUstream stream) {
  if (StreamHeap* heap = cached(stream)) return heap;
  const Lock lock(mutex_);
  const auto found = by_handle_.find(stream);
  if (found == by_handle_.end()) return nullptr;
  cache_[slot_of(stream)] = found->second;
  return found->second;
}

StreamHeap& StreamTable::find_or_open(CUstream stream, Context& context) {
  if (stream == CU_STREAM_LEGACY) return context.legacy_stream;
  if (stream == CU_STREAM_PER_THREAD && last_thread_stream.context == &context) {
    return *last_thread_stream.heap;
  }
  const Lock lock(mutex_);
  if (stream == CU_STREAM_PER_THREAD) {
    StreamHeap*& heap = by_thread_[std::this_thread::get_id()][&context];
    if (heap == nullptr) heap = &open(context);
    if (thread_ends_come_late_) heap->fence_first_frees();
    heap->thread_stream_id = own_stream_id(context);
    last_thread_stream = {&context, heap};
    return *heap;
  }
  if (const auto found = by_handle_.find(stream); found != by_handle_.end()) return *found->second;
  StreamHeap& heap = open(context);
  by_handle_[stream] = &heap;
  heap.handle = stream;
  cache_[slot_of(stream)] = &heap;
  return heap;
}

void StreamTable::close(CUstream stream) {
  const Lock lock(mutex_);
  const auto entry = by_handle_.extract(stream);
  if (entry.empty()) return;
  entry.mapped()->handle = nullptr;
  closed_[entry.mapped()->context].push_back(entry.mapped());
}

// Default streams keep their heaps: all is retired, so they suit the next context as they are.
void StreamTable::context_gone(Context& context) {
  const Lock lock(mutex_);
  std::erase_if(by_handle_, [&](const auto& entry) REQUIRES(mutex_) {
    if (entry.second->context != &context) return false;
    entry.second->handle = nullptr;
    closed_[&context].push_back(entry.second);
    return true;
  });
}

void StreamTable::thread_ended() {
  last_thread_stream = {};
  std::map<Context*, StreamHeap*> heaps;
  {
    const Lock lock(mutex_);
    if (auto entry = by_thread_.extract(std::this_thread::get_id()))
      heaps = std::move(entry.mapped());
  }
  for (const auto& [context, heap] : heaps) {
    const bool in_time = fence_own_stream(*context, *heap);
    const Lock lock(mutex_);
    thread_ends_come_late_ |= !in_time;
    closed_[context].push_back(heap);
  }
}

// A closed heap whose frees are all retired goes to the new stream, idle bytes and all.
StreamHeap& StreamTable::open(Context& context) {
  std::deque<StreamHeap*>& closed = closed_[&context];
  const auto find_retired = [&](bool poll) {
    return std::find_if(closed.begin(), closed.end(), [&](StreamHeap* heap) {
      if (poll) heap->timeline()->poll();
      return heap->all_retired();
    });
  };
  auto found = find_retired(false);
  if (found == closed.end() && !closed.empty()) {
    context.is_idle();
    found = find_retired(true);
  }
  if (found != closed.end()) {
    StreamHeap& heap = **found;
    closed.erase(found);
    heap.start_afresh();
    return heap;
  }
  return context.device.arena.add_stream(context);
}

}  // namespace gpumem
