#include "core/pools/caches/block_cache.h"

#include "core/callers/framework_pools.h"

namespace gpumem {
namespace {

// With Bounds::like_plain, for all live blocks together. It leaves some of 64 MiB to the arena.
constexpr size_t kMostWaste = 32 * kMiB;

}  // namespace

Block* BlockCache::reuse(const Request& request) {
  const size_t size = footprint_of(request.bytes);
  Block* block = nullptr;
  {
    const Lock lock(lock_);
    const bool guards = account.bounds.like_plain;
    if (guards && packing_.strands_too_much() &&
        recycled_since_sort_ > census_.small_idle_blocks() / 2)
      sort_small_blocks();
    block = bins_.find(size);
    if (block != nullptr && guards && census_.page_is_idle(*block) && !packing_.may_open_page())
      return nullptr;
    if (block == nullptr || block->size != size) {
      const auto may_lend = [&] {
        lock_.check_held();
        return block != nullptr && block->size <= 2 * size && may_serve(block->size, size);
      };
      if (!may_lend()) {
        block = bins_.find_closest(size);
        if (!may_lend()) return nullptr;
      }
      pad(*block, size);
    }
    savings_.note_hit(take(block)->size);
  }
  // A size that only grows earns nothing, even if it fits in what was rounded up.
  const bool may_change =
      block->earned ? size >= kMiB && has_seen_framework_pool() : request.bytes <= block->requested;
  if (may_change && account.bounds.like_plain) block->earned = !caller_is_framework_pool();
  return block;
}

Pool::Clearing BlockCache::clearing_for(const Request& request) {
  if (is_full()) return Clearing::kOne;
  if (request.bytes > kLargestPacked || !account.bounds.like_plain) return Clearing::kNone;
  const Lock lock(lock_);
  return packing_.clearing_for_miss();
}

CUresult BlockCache::create(const Request& request, Block*& block) {
  const size_t exact = footprint_of(request.bytes);
  const bool earned = account.bounds.like_plain && is_earned_at_once(exact);
  size_t size = size_to_create(request, earned);
  Address address = 0;
  const auto attempt = [&] { return allocate(address, size); };
  const Duration timed_before = timed_on_this_thread;
  CUresult result = account.statistics.driver_allocations.time(attempt);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && size > exact) {
    size = exact;
    result = account.statistics.driver_allocations.time(attempt);
  }
  GPUMEM_TRY(result);
  block = new_record(address, size);
  account.statistics.misses.add();
  count_held(*block);
  pad(*block, exact);
  block->earned = earned;
  block->stamp = fence_clock.read();
  const Lock lock(lock_);
  const bool takes_page = census_.page_is_idle(*block);
  count<1, 0>(*block);
  if (size <= kLargestPacked) packing_.note_miss(takes_page, !traits.kind.host_can_read);
  savings_.note_miss(size, timed_on_this_thread - timed_before);
  return CUDA_SUCCESS;
}

void BlockCache::note_free(const Block& block) {
  if (const size_t waste = waste_of(block.size, footprint_of(block.requested)))
    account.waste -= waste;
}

void BlockCache::recycle(Block* block) {
  const Lock lock(lock_);
  block->stamp = fence_clock.read();
  bins_.insert(block);
  count<-1, 1>(*block);
  block->padded = false;
  ++recycled_since_sort_;
}

void BlockCache::lose_idle() {
  while (Block* block = take_oldest(kEndOfTime)) drop(block);
}

bool BlockCache::has_idle(Stamp freed_by) {
  const Lock lock(lock_);
  return first_to_go(freed_by) != nullptr;
}

bool BlockCache::reclaim(const Goal& goal) {
  const size_t enough = goal.is_for_bound ? goal.wanted() : 0;
  return release_idle([&] { return take_oldest(goal.freed_by, enough); }, goal.stream);
}

size_t BlockCache::cost_of_keeping(const Block& block) {
  const Lock lock(lock_);
  return census_.cost_of(block);
}

size_t BlockCache::releasable_bytes() {
  const Lock lock(lock_);
  return census_.idle();
}

size_t BlockCache::spare_bytes() {
  const Lock lock(lock_);
  return census_.spare();
}

Pool::Padding BlockCache::padding() {
  const Lock lock(lock_);
  return {census_.padding(), excess(census_.padding(), census_.idle_padding())};
}

Duration BlockCache::time_saved() {
  const Lock lock(lock_);
  return savings_.total(traits.kind.on_host);
}

void BlockCache::check_invariants() {
  const Gate::Pass alive(context->lifetime());
  if (!alive) return;  // The driver may have given its addresses to others.
  const Lock lock(lock_);
  CHECK(bins_.check_invariants() == bytes_);
  CHECK(census_.idle() >= bytes_ && (bytes_ > 0 || census_.idle() == 0));
  bins_.any_from(0, [&](Block* block) {
    CHECK(!block->padded);
    CHECK(table.visit(block->address, [&](const Block& entry) { CHECK(&entry == block); }));
    return false;
  });
}

void BlockCache::uncount(const Block& block) {
  Pool::uncount(block);
  const Lock lock(lock_);
  count<-1, 0>(block);
  // A full cache could not keep the next block of this size either, so that need not be earned.
  if (!account.bounds.like_plain || (is_full() && block.size <= kLargestPacked)) return;
  ghosts_.add(footprint_of(block.requested),
              block.state == Block::State::kIdle ? block.stamp.get() : fence_clock.read());
}

void BlockCache::for_each_inherited_idle(size_t least_size,
                                         FunctionRef<void(const Block&)> visit) const {
  if (lock_.is_taken() || context->lifetime().closed()) return;
  bins_.any_from(least_size, [&](const Block* block) {
    if (block->size >= least_size) visit(*block);
    return false;
  });
}

bool BlockCache::is_earned_at_once(size_t size) {
  bool replaces_ghost = false;
  {
    const Lock lock(lock_);
    replaces_ghost = ghosts_.take(size, account);
  }
  // A look at the caller costs little beside a large miss, and finds a framework's pool early.
  const bool for_framework =
      (replaces_ghost || size > kLargestPacked) && caller_is_framework_pool();
  return replaces_ghost && !for_framework;
}

// A size that has outgrown an idle block tends to grow again, and is made to miss only once for
// each doubling. Large pinned blocks are left out, as their cost is by the byte. A program that has
// freed nothing like it gets just what it asked for.
size_t BlockCache::size_to_create(const Request& request, bool earned) {
  const size_t bytes = request.bytes;
  const size_t exact = footprint_of(bytes);
  const size_t bound = account.idle_bound();  // A larger block could not be kept.
  const auto fits = [&](size_t size) {
    lock_.check_held();
    return may_serve(size, exact) && (size <= bound || exact > bound) &&
           excess(size, round_up(exact, kDriverPage)) <= request.most_extra;
  };
  const Lock lock(lock_);
  const Block* near = bins_.find(exact / 2);
  const bool has_outgrown = near != nullptr && near->size < exact;
  if (has_outgrown && (!traits.kind.on_host || exact <= kLargestPacked) &&
      fits(std::bit_ceil(exact)))
    return std::bit_ceil(exact);
  const bool rounds = !account.bounds.like_plain || earned || has_outgrown;
  return rounds && fits(size_class(bytes)) ? size_class(bytes) : exact;
}

// 1% of what is not in use, so that it ends as the card fills.
size_t BlockCache::waste_allowance() const {
  const size_t usable =
      std::min(account.limit.value_or(SIZE_MAX), excess(account.total, account.taken_by_others));
  const size_t share = excess(usable, excess(account.held, bytes_)) / 100;
  return excess(account.bounds.like_plain ? std::min(share, kMostWaste) : share, account.waste);
}

// Whether a block of `size` may serve a request whose footprint is `exact`.
bool BlockCache::may_serve(size_t size, size_t exact) const {
  const bool is_packed = exact <= kLargestPacked && account.bounds.like_plain;
  return size == exact ||
         (waste_of(size, exact) <= waste_allowance() && (!is_packed || packing_.may_pad()));
}

// The block is about to serve a request whose footprint is `exact`.
void BlockCache::pad(Block& block, size_t exact) {
  block.padded = block.size != exact && exact <= kLargestPacked;
  account.waste += waste_of(block.size, exact);
}

// So that they are reused page by page, as the driver would fill its pages.
void BlockCache::sort_small_blocks() {
  std::vector<Block*> blocks;
  bins_.any_from(0, [&](Block* block) {
    if (block->size <= kLargestPacked) blocks.push_back(block);
    return block->size > 2 * kDriverPage;
  });
  std::sort(blocks.begin(), blocks.end(), [](auto a, auto b) { return a->address > b->address; });
  for (Block* block : blocks) {
    bins_.remove(block);
    bins_.insert(block);
  }
  recycled_since_sort_ = 0;
}

template <int kInUse, int kIdle>
void BlockCache::count(const Block& block) {
  census_.change<kInUse, kIdle>(block);
  bytes_ += kIdle * block.size;
  idle_blocks_ += kIdle;
  unearned_ = census_.unearned();
}

Block* BlockCache::take(Block* block) {
  bins_.remove(block);
  count<1, -1>(*block);
  return block;
}

// Each release costs the same, so of the small blocks that are in the way the largest go first.
Block* BlockCache::first_to_go(Stamp freed_by) const {
  if (freed_by == kToSpare) return bins_.oldest(kLargestPacked);
  if (freed_by == kInTheWay) {
    return packing_.is_clear(!traits.kind.host_can_read) ? nullptr
                                                         : bins_.largest_up_to(kLargestPacked);
  }
  Block* block = bins_.oldest();
  return block != nullptr && block->stamp <= freed_by ? block : nullptr;
}

// In a loop over more than fits, the oldest block is the next to be needed. So while even that one
// is young, the smallest that has `enough` bytes goes instead.
Block* BlockCache::take_oldest(Stamp freed_by, size_t enough) {
  const Lock lock(lock_);
  Block* block = first_to_go(freed_by);
  if (block == nullptr) return nullptr;
  if (freed_by == kInTheWay) packing_.note_release();
  if (enough > 0 && block->size > enough && block->stamp >= fence_clock.last_tick()) {
    Block* smaller = bins_.find(std::max(round_up(enough, kAlignment), kDriverPage));
    if (smaller != nullptr && smaller->size < block->size && smaller->stamp <= freed_by)
      block = smaller;
  }
  return take(block);
}

}  // namespace gpumem
