// What gpumem keeps for one CUDA context.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/order/closing_streams.h"
#include "core/order/free_policy.h"
#include "core/pools/arena/stream_heap.h"
#include "core/pools/block_cache.h"

namespace gpumem {

class Device;
class Runtime;

// Never deleted: once its context is gone, the object waits for the device's next one.
class Context {
 public:
  enum class Origin { kPrimary, kCreated, kGreen };

  // PORTABLE, DEVICEMAP and WRITECOMBINED, in any combination.
  static constexpr unsigned kPinnedFlagSets = 8;

  Context(Runtime& runtime, Device& owner);

  CUcontext handle() const { return fences.handle(); }

  // A non-blocking stream for gpumem's own work, made on first use.
  CUresult own_stream(CUstream& stream);

  // For when async calls reach the driver. Driver 580 then needs its callback thread to end a
  // per-thread stream that is at work, and hangs if it has to start it from the ending thread.
  void start_callback_thread();

  // The contexts that have peer access to this one's memory.
  bool has_peers() const { return has_peers_; }
  std::vector<Context*> peers();
  void set_peer(Context& peer, bool has_access);

  // Waits for its work. While a capture is open, only for the fences that its streams have.
  void wait_as_far_as_possible();

  // The CUDA context is gone.
  void clear();

  Device& device;
  ContextFences fences;
  FreePolicy free_policy;
  BlockCache cache;
  std::array<std::unique_ptr<BlockCache>, kPinnedFlagSets> pinned_caches;
  StreamHeap& legacy_stream;
  ClosingStreams closing_streams{fences.source()};
  Relaxed<Origin> origin;

  // Housekeeping found the context busy. The next free waits, and evicts up to this stamp.
  Relaxed<Stamp> eviction_due;

 private:
  Mutex<Rank::kLeaf> mutex_;
  CUstream own_stream_ GUARDED_BY(mutex_) = nullptr;
  std::vector<Context*> peers_ GUARDED_BY(mutex_);
  std::atomic<bool> has_peers_{false};
  std::atomic<bool> has_callback_thread_{false};
};

}  // namespace gpumem
