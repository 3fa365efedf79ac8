// Blocks that were freed while the device may still be using them, and that no heap has yet.
#pragma once

#include <optional>
#include <vector>

#include "core/blocks/block_list.h"
#include "core/order/timeline.h"

namespace gpumem {

// One queue for each timeline, oldest first. A later fence covers all earlier work, so only the
// fronts need to be looked at.
class PendingBlocks {
 public:
  struct Fence {
    Timeline* timeline;
    Stamp stamp;
  };

  void push(Block* block, Fence fence) {
    const Lock lock(mutex_);
    auto queue = std::find_if(queues_.begin(), queues_.end(),
                              [&](const Queue& each) { return each.timeline == fence.timeline; });
    if (queue == queues_.end()) queue = queues_.insert(queue, {fence.timeline, {}});
    block->stamp = fence.stamp;
    queue->blocks.push_back(block);
    bytes_ += block->size;
  }

  // Passes each block whose fence has completed to `take`, under the lock. One for which it
  // returns false stays, with those behind it.
  void drain(FunctionRef<bool(Block*)> take) {
    if (bytes_ == 0) return;
    const Lock lock(mutex_);
    for (auto& [timeline, blocks] : queues_) {
      timeline->poll();
      while (!blocks.empty() && blocks.front()->stamp <= timeline->retired()) {
        Block* block = blocks.pop_front();
        bytes_ -= block->size;
        if (take(block)) continue;
        bytes_ += block->size;
        blocks.push_front(block);
        break;
      }
    }
    drop_empty_queues();
  }

  // Passes each block to `take`, and forgets those for which it returns true.
  void remove_if(FunctionRef<bool(Block*)> take) {
    const Lock lock(mutex_);
    for (Queue& queue : queues_) {
      BlockList rest;
      while (Block* block = queue.blocks.pop_front()) {
        const size_t size = block->size;
        if (take(block)) {
          bytes_ -= size;
        } else {
          rest.push_back(block);
        }
      }
      queue.blocks = rest;
    }
    drop_empty_queues();
  }

  std::optional<Fence> oldest() {
    const Lock lock(mutex_);
    std::optional<Fence> found;
    for (const auto& [timeline, blocks] : queues_) {
      const Stamp stamp = blocks.front()->stamp;
      if (!found || stamp < found->stamp) found = {timeline, stamp};
    }
    return found;
  }

  size_t bytes() const { return bytes_; }

 private:
  struct Queue {
    Timeline* timeline;
    BlockList blocks;
  };

  void drop_empty_queues() REQUIRES(mutex_) {
    std::erase_if(queues_, [](const Queue& queue) { return queue.blocks.empty(); });
  }

  Mutex<Rank::kStreams> mutex_;
  std::vector<Queue> queues_ GUARDED_BY(mutex_);
  Relaxed<size_t> bytes_;
};

}  // namespace gpumem
