// A whole backend, as an example: it gives every block pages of its own. CONTRIBUTING.md walks
// through it.
#include <vector>

#include "core/driver/scopes.h"
#include "core/pools/backend.h"
#include "core/pools/size_classes.h"

namespace gpumem {
namespace {

// Keeps freed blocks, and reuses one for a request of as many pages.
// Invariant: idle_ has the idle blocks, oldest first, and bytes_ is their sum. lock_ guards both.
class PagePool final : public Pool {
 public:
  explicit PagePool(const PoolParts& parts)
      : Pool({}, parts.account, parts.table, &parts.context) {}

  Block* reuse(const Request& request) override {
    const size_t size = round_up(request.bytes, kDriverPage);
    return take([&](const Block* block) { return block->size == size; });
  }

  CUresult create(const Request& request, Block*& block) override {
    const size_t size = round_up(request.bytes, kDriverPage);
    Address address = 0;
    GPUMEM_TRY(traits.kind.allocate(&address, size, 0));
    block = new_record(address, size);
    account.add_held(size);
    account.statistics.misses.add();
    return CUDA_SUCCESS;
  }

  void recycle(Block* block) override {
    const Lock lock(lock_);
    block->stamp = fence_clock.read();
    idle_.push_back(block);
    bytes_ += block->size;
  }

  bool has_idle(Stamp freed_by) override {
    const Lock lock(lock_);
    return !idle_.empty() && idle_.front()->stamp <= freed_by;
  }

  bool reclaim(const Goal& goal) override {
    Block* block = take([&](const Block* each) { return each->stamp <= goal.freed_by; });
    if (block == nullptr) return false;
    const RelaxedCapture relaxed;
    const auto free = [&] {
      return goal.stream != nullptr ? driver.cuMemFreeAsync(block->address, goal.stream)
                                    : traits.kind.release(block->address);
    };
    const bool released = release(block, free) == CUDA_SUCCESS;
    released ? recycle_record(block) : recycle(block);
    return released;
  }

  void lose_idle() override {
    while (Block* block = take([](const Block*) { return true; })) drop(block);
  }

  size_t idle_bytes() const override { return bytes_; }

  void check_invariants() override {
    const Lock lock(lock_);
    size_t sum = 0;
    for (const Block* block : idle_) sum += block->size;
    CHECK(sum == bytes_);
  }

 private:
  Block* take(FunctionRef<bool(const Block*)> wanted) {
    const Lock lock(lock_);
    const auto found = std::find_if(idle_.begin(), idle_.end(), wanted);
    if (found == idle_.end()) return nullptr;
    Block* block = *found;
    idle_.erase(found);
    bytes_ -= block->size;
    return block;
  }

  SpinLock<Rank::kFreeLists> lock_;
  std::vector<Block*> idle_ GUARDED_BY(lock_);
  Relaxed<size_t> bytes_;
};

}  // namespace

std::unique_ptr<Pool> make_page_pool(const PoolParts& parts) {
  return std::make_unique<PagePool>(parts);
}

}  // namespace gpumem
