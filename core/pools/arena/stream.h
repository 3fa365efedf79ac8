// What gpumem keeps for one of the program's streams.
#pragma once

#include "core/base/stable_list.h"
#include "core/pools/arena/stream_heap.h"

namespace gpumem {

// Its fences, and a heap in each arena that it has used. An object serves later streams of its
// context in turn. Every member is thread-safe by itself.
class alignas(64) Stream : public StreamFences {
 public:
  using StreamFences::StreamFences;

  // Null if it has no heap for a pool that `wanted` accepts.
  StreamHeap* find_heap(auto wanted) const {
    for (StreamHeap* heap : heaps) {
      if (wanted(*heap->traits.stands_for)) return heap;
    }
    return nullptr;
  }

  // The same for an allocation, whose free will most likely need that heap too.
  [[gnu::always_inline]] StreamHeap* heap_to_use(auto wanted) {
    StreamHeap* heap = last_used_.load(std::memory_order_acquire);
    if (heap != nullptr && wanted(*heap->traits.stands_for)) [[likely]]
      return heap;
    if ((heap = find_heap(wanted)) != nullptr) last_used_.store(heap, std::memory_order_release);
    return heap;
  }
  StreamHeap* last_used() const { return last_used_.load(std::memory_order_acquire); }
  void add_heap(StreamHeap& heap) {
    heaps.emplace_front(&heap);
    last_used_ = &heap;
    if (may_end_unfenced_) heap.fence_first_frees();
  }

  // It may end with no call in which to record a fence.
  void expect_unfenced_end() {
    may_end_unfenced_ = true;
    for (StreamHeap* heap : heaps) heap->fence_first_frees();
  }

  // Blocks outside its heaps may be pending on its last fence. Until that completes, no later
  // stream may take this object over, or that stream's progress would retire them.
  bool all_retired() const {
    Stamp latest = last_fence();
    for (const StreamHeap* heap : heaps) latest = std::max(latest, heap->last_free());
    return latest <= retired();
  }

  // For an event that is about to be recorded: the points that it will come after.
  void mark_point(std::vector<Point>& points) {
    list_followed(points, all_retired() ? 0 : fence_clock.advance());
  }

  // The stream's handle while it has one of its own, by which a cached pointer is checked.
  std::atomic<CUstream> handle{nullptr};

  // For a per-thread stream, the driver's number for it.
  Relaxed<unsigned long long> thread_stream_id;

  StableList<StreamHeap*> heaps;

 private:
  std::atomic<StreamHeap*> last_used_{nullptr};
  std::atomic<bool> may_end_unfenced_{false};
};

}  // namespace gpumem
