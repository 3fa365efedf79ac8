// Blocks that were freed while the device may still be using them, and that no pool has yet.
#pragma once

#include <optional>
#include <vector>

#include "core/blocks/block_list.h"
#include "core/pools/pool.h"

namespace gpumem {

// One queue for each timeline, oldest first. A later fence covers all earlier work, so only the
// fronts need to be looked at.
// Invariant: no queue is empty, and bytes_ is the sum of the blocks' sizes. mutex_ guards both.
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
    block->hold();
    block->stamp = fence.stamp;
    queue->blocks.push_back(block);
    bytes_ += block->size;
  }

  // Gives each block whose fence has completed to its pool.
  void drain() {
    if (bytes_ == 0) return;
    const Lock lock(mutex_);
    for (auto& [timeline, blocks] : queues_) {
      timeline->poll();
      while (!blocks.empty() && blocks.front()->stamp <= timeline->retired()) {
        // The pool may use its context, which another thread may be destroying.
        Pool& pool = pool_of(*blocks.front());
        const Gate::Pass alive(pool.context->lifetime());
        if (!alive && pool.context->handle() != nullptr) break;
        pool.recycle(take_front(blocks));
      }
    }
    drop_empty_queues();
  }

  // Mapped bytes outlive the context, and stay: their fence may be on another context's stream.
  void context_gone(const ContextFences& context) {
    const Lock lock(mutex_);
    for (Queue& queue : queues_) {
      BlockList rest;
      while (!queue.blocks.empty()) {
        Pool& pool = pool_of(*queue.blocks.front());
        if (pool.context == &context && pool.traits.backing != Pool::Backing::kMapping) {
          pool.lose(take_front(queue.blocks));
        } else {
          rest.push_back(queue.blocks.pop_front());
        }
      }
      queue.blocks = rest;
    }
    drop_empty_queues();
  }

  // Waits for the oldest fence, and drains. False if there is none, or it cannot be waited for.
  bool wait_for_oldest() {
    Fence oldest{nullptr, kEndOfTime};
    {
      const Lock lock(mutex_);
      for (const auto& [timeline, blocks] : queues_) {
        if (blocks.front()->stamp < oldest.stamp) oldest = {timeline, blocks.front()->stamp};
      }
    }
    if (oldest.timeline == nullptr || oldest.timeline->wait(oldest.stamp) != CUDA_SUCCESS)
      return false;
    drain();
    return true;
  }

  size_t bytes() const { return bytes_; }

  void check_invariants() {
    const Lock lock(mutex_);
    size_t sum = 0;
    for (const auto& [timeline, blocks] : queues_) {
      CHECK(!blocks.empty());
      for (Block* block = blocks.front(); block != nullptr; block = blocks.after(block)) {
        CHECK(block->state == Block::State::kPending);
        sum += block->size;
      }
    }
    CHECK(sum == bytes_);
  }

 private:
  struct Queue {
    Timeline* timeline;
    BlockList blocks;
  };

  Block* take_front(BlockList& blocks) REQUIRES(mutex_) {
    Block* block = blocks.pop_front();
    bytes_ -= block->size;
    block->make_idle(Block::State::kPending);
    return block;
  }

  void drop_empty_queues() REQUIRES(mutex_) {
    std::erase_if(queues_, [](const Queue& queue) { return queue.blocks.empty(); });
  }

  Mutex<Rank::kStreams> mutex_;
  std::vector<Queue> queues_ GUARDED_BY(mutex_);
  Relaxed<size_t> bytes_;
};

}  // namespace gpumem
