// Which parts of its segments PyTorch's pool hands out most.
#pragma once

#include <map>
#include <vector>

#include "core/base/locks.h"
#include "core/pools/arena/chunks.h"

namespace gpumem {

// Kernels' accesses cannot be seen, but each new tensor is written and then read. So a place's
// heat is the bytes of tensors that were made there, and old ones count less and less. Addresses
// are counted in cells of a chunk's size. Invariant: total_ is the sum of the cells' heat. mutex_
// guards both.
class TensorHeat {
 public:
  struct Exchange {
    Span on_host;
    Span on_card;
  };

  // `change` is negative for a free.
  void note(Address address, int64_t change);
  void forget(Span segment);

  // The exchanges that should pay for themselves, best first. A chunk leaves the card only if it
  // has had tensors and has none now: one that outlives a step may be read in every kernel.
  std::vector<Exchange> plan(const std::vector<Span>& on_host, const std::vector<Span>& on_card);

 private:
  static constexpr size_t kCell = Chunks::kLargest;

  struct Cell {
    size_t heat = 0;
    size_t live = 0;
  };

  Cell share_of(Span chunk) REQUIRES(mutex_);

  Mutex<Rank::kLeaf> mutex_;
  std::map<Address, Cell> cells_ GUARDED_BY(mutex_);
  size_t total_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpumem
