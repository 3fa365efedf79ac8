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
bool fence_own_stream(Context& context, Stream& known) {
  if (known.all_retired()) return true;
  {
    const Gate::Pass alive(context.lifetime());
    if (!alive) return true;
    if (known.thread_stream_id == 0 || own_stream_id(context) != known.thread_stream_id)
      return false;
  }
  const ContextScope scope(context.handle());
  Stamp stamp = 0;
  if (!is_capturing(CU_STREAM_PER_THREAD)) known.record_fence(CU_STREAM_PER_THREAD, stamp);
  return true;
}

}  // namespace

Stream* StreamTable::find(CUstream stream) {
  if (Stream* known = cached(stream)) return known;
  const Lock lock(mutex_);
  const auto found = by_handle_.find(stream);
  if (found == by_handle_.end()) return nullptr;
  cache_[slot_of(stream)] = found->second;
  return found->second;
}

Stream& StreamTable::find_or_open(CUstream stream, Context& context) {
  if (stream == CU_STREAM_LEGACY) return context.legacy_stream;
  if (stream == CU_STREAM_PER_THREAD && last_thread_stream.context == &context) {
    return *last_thread_stream.stream;
  }
  const Lock lock(mutex_);
  if (stream == CU_STREAM_PER_THREAD) {
    Stream*& known = by_thread_[std::this_thread::get_id()][&context];
    if (known == nullptr) known = &open(context);
    if (thread_ends_come_late_) known->expect_unfenced_end();
    known->thread_stream_id = own_stream_id(context);
    last_thread_stream = {&context, known};
    return *known;
  }
  if (const auto found = by_handle_.find(stream); found != by_handle_.end()) return *found->second;
  Stream& known = open(context);
  by_handle_[stream] = &known;
  known.handle = stream;
  cache_[slot_of(stream)] = &known;
  return known;
}

void StreamTable::close(CUstream stream) {
  const Lock lock(mutex_);
  const auto entry = by_handle_.extract(stream);
  if (entry.empty()) return;
  entry.mapped()->handle = nullptr;
  closed_[&entry.mapped()->context].push_back(entry.mapped());
}

// Default streams keep their objects: all is retired, so they suit the next context as they are.
void StreamTable::context_gone(Context& context) {
  const Lock lock(mutex_);
  std::erase_if(by_handle_, [&](const auto& entry) REQUIRES(mutex_) {
    if (&entry.second->context != &context) return false;
    entry.second->handle = nullptr;
    closed_[&context].push_back(entry.second);
    return true;
  });
}

void StreamTable::thread_ended() {
  last_thread_stream = {};
  std::map<Context*, Stream*> ended;
  {
    const Lock lock(mutex_);
    if (auto entry = by_thread_.extract(std::this_thread::get_id()))
      ended = std::move(entry.mapped());
  }
  for (const auto& [context, known] : ended) {
    const bool in_time = fence_own_stream(*context, *known);
    const Lock lock(mutex_);
    thread_ends_come_late_ |= !in_time;
    closed_[context].push_back(known);
  }
}

// One that was closed, and whose frees are all retired, goes to the new stream, idle bytes and all.
Stream& StreamTable::open(Context& context) {
  std::deque<Stream*>& closed = closed_[&context];
  const auto find_retired = [&](bool poll) {
    return std::find_if(closed.begin(), closed.end(), [&](Stream* known) {
      if (poll) known->timeline.poll();
      return known->all_retired();
    });
  };
  auto found = find_retired(false);
  if (found == closed.end() && !closed.empty()) {
    context.is_idle();
    found = find_retired(true);
  }
  if (found != closed.end()) {
    Stream& known = **found;
    closed.erase(found);
    known.start_afresh();
    return known;
  }
  return context.streams.emplace_front(context);
}

}  // namespace gpumem
