// Finds what gpumem keeps for a stream handle, with no driver call once the stream is known.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <unordered_map>

#include "core/registry/context.h"

namespace gpumem {

// The per-thread stream that a thread used last. Plain data, so it outlives the thread's
// destructors.
struct ThreadStream {
  Context* context;
  Stream* stream;
};
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadStream last_thread_stream{};

// These handles mean another stream in each context. The shim has replaced the null handle.
inline bool is_default_stream(CUstream stream) {
  return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

// Invariant: a Stream is in by_handle_, in by_thread_, in closed_, or a legacy stream's. mutex_
// guards those. cache_ may be stale, and is checked against the Stream's handle.
class StreamTable {
 public:
  // May miss a known stream. Not for default streams.
  Stream* cached(CUstream stream) const {
    Stream* known = cache_[slot_of(stream)].load(std::memory_order_acquire);
    return known != nullptr && known->handle.load(std::memory_order_acquire) == stream ? known
                                                                                       : nullptr;
  }

  // Null if the stream is not known yet. Not for default streams.
  Stream* find(CUstream stream);

  // `stream` belongs to `context`.
  Stream& find_or_open(CUstream stream, Context& context);

  // Before the driver destroys the stream, since it reuses the handle at once.
  void close(CUstream stream);

  void context_gone(Context& context);
  void thread_ended();

 private:
  static constexpr unsigned kSlotBits = 13;
  static size_t slot_of(CUstream stream) {
    return (to_address(stream) * 0x9E3779B97F4A7C15U) >> (64 - kSlotBits);
  }

  Stream& open(Context& context) REQUIRES(mutex_);

  std::array<std::atomic<Stream*>, size_t{1} << kSlotBits> cache_{};
  Mutex<Rank::kStreams> mutex_;
  std::unordered_map<CUstream, Stream*> by_handle_ GUARDED_BY(mutex_);
  std::map<std::thread::id, std::map<Context*, Stream*>> by_thread_ GUARDED_BY(mutex_);
  std::map<ContextFences*, std::deque<Stream*>> closed_ GUARDED_BY(mutex_);  // Oldest first.
  bool thread_ends_come_late_ GUARDED_BY(mutex_) = false;  // Too late for a fence on the stream.
};

}  // namespace gpumem
