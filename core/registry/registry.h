// Finds what gpumem keeps for a device, a context or a stream of the program's.
#pragma once

#include <pthread.h>

#include <array>
#include <functional>

#include "core/driver/scopes.h"
#include "core/os/thread_end.h"
#include "core/pools/arena/event_chains.h"
#include "core/registry/stream_table.h"

namespace gpumem {

// It makes each object on first use and never deletes one, so a stale pointer can be checked with
// no lock. The two mutexes keep two threads from making the same one.
class Registry {
 public:
  enum class Origin { kPrimary, kCreated, kGreen };

  // `on_context` is called, under a lock, for each context that is seen.
  Registry(const Settings& settings, Ordering& ordering, std::function<void(Context&)> on_context);

  // Null for an ordinal that is not a device's.
  Device* device(CUdevice ordinal);
  const StableList<Device>& devices() const { return devices_; }
  // Not by its ordinal: a new device is in devices() a moment before it can be looked up.
  Memory& memory_of(const Pool& pool) { return static_cast<Memory&>(pool.account); }

  // These are null if there is none.
  Device* holding(CUmemoryPool pool) const;
  Arena* arena_for(CUmemoryPool pool) const;
  Arena* arena_holding(Address address) const;

  // Null if the handle is not a living context's.
  Context* context(CUcontext handle, Origin origin = Origin::kPrimary);
  Context* known_context(CUcontext handle) const;
  Context* current_context() {
    CUcontext handle = current_context_handle();
    if (handle == nullptr) return nullptr;
    return last_context != nullptr && last_context->handle() == handle
               ? last_context
               : last_context = context(handle);
  }

  // The living contexts that use this memory. All use the host's.
  std::vector<Context*> contexts(const Memory& memory) const;
  std::vector<Context*> contexts() const { return contexts(pinned); }
  void context_gone(Context& context);

  // Null if the stream is not a living context's.
  Context* context_of(CUstream stream);
  Stream* find_or_open(CUstream stream);

  // Null if the stream is not known yet. The first takes no lock, and may also miss one that is.
  [[gnu::always_inline]] Stream* cached_stream(CUstream stream) {
    if (!is_default_stream(stream)) return streams.cached(stream);
    Context* context = current_context();
    if (context == nullptr) return nullptr;
    if (stream == CU_STREAM_LEGACY) return &context->legacy_stream;
    return last_thread_stream.context == context ? last_thread_stream.stream : nullptr;
  }
  Stream* known_stream(CUstream stream) {
    if (!events.is_started()) return nullptr;  // No stream has allocated or freed.
    return is_default_stream(stream) ? cached_stream(stream) : streams.find(stream);
  }

  // Has the calling thread's stream, capture and flag at the launch gate given up when it ends.
  void watch_thread_end(bool watch = true) const {
    pthread_setspecific(thread_end_key(), watch ? &on_thread_end_ : nullptr);
  }

  void check_invariants();

  BlockTable table;
  StreamTable streams;
  EventChains events;
  Memory pinned;

 private:
  [[gnu::tls_model("initial-exec")]] static inline thread_local Context* last_context = nullptr;

  Context* open_context(CUcontext handle, Origin origin);

  const Settings& settings_;
  Ordering& ordering_;
  const std::function<void(Context&)> on_context_;
  const std::function<void()> on_thread_end_;
  StableList<Device> devices_;
  StableList<Context> contexts_;
  std::array<std::atomic<Device*>, kMostDevices> by_ordinal_{};
  Mutex<Rank::kDevices> devices_mutex_;
  Mutex<Rank::kContexts> contexts_mutex_;
  int open_contexts_ GUARDED_BY(contexts_mutex_) = 0;
};

}  // namespace gpumem
