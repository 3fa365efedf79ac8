// Addresses, and the packing of small blocks into pages.
#include <sys/mman.h>

#include <algorithm>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

using Kind = Allocation::Kind;

constexpr size_t kLargestPacked = kPage - 512;
constexpr size_t kPackedAlignment = 512;

CUdeviceptr map_near(CUdeviceptr hint, size_t bytes) {
  void* start = mmap(to_pointer(hint), bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? 0 : reinterpret_cast<CUdeviceptr>(start);
}

bool is_packed(const Allocation& block) {
  return block.context != nullptr && block.bytes <= kLargestPacked;
}

size_t page_tables_for(size_t pinned) {
  return machine().has_trait("driver_pages") ? pinned / gpumem::kGiB * kPage : 0;
}

// Real managed memory takes room on the card once a kernel has used it.
bool charge(const Allocation& block, size_t bytes) {
  if (block.kind == Kind::kPinned)
    return take_memory(block.device, page_tables_for(bytes)) && take_memory(kHost, bytes);
  return block.kind == Kind::kManaged || take_memory(block.device, bytes);
}

void refund(const Allocation& block, size_t bytes) {
  if (block.kind == Kind::kManaged) return;
  if (block.kind == Kind::kPinned) return_memory(block.device, page_tables_for(bytes));
  return_memory(block.kind == Kind::kPinned ? kHost : block.device, bytes);
}

CUdeviceptr take_pages(const Allocation& block, size_t bytes) {
  const CUdeviceptr address = new_addresses(bytes, kPage);
  if (address == 0 || charge(block, bytes)) return address;
  munmap(to_pointer(address), bytes);
  return 0;
}

// Unconfirmed: of the flags, only write-combining keeps pinned blocks apart.
Page::Owner owner_of(const Allocation& block) {
  return {block.context, block.kind, block.flags & CU_MEMHOSTALLOC_WRITECOMBINED};
}

// The smallest that fits, in the oldest page. 0 if there is none.
CUdeviceptr take_gap(const Allocation& block) {
  Page* best = nullptr;
  std::pair<CUdeviceptr, size_t> gap{0, SIZE_MAX};
  for (Page& page : machine().pages) {
    if (page.owner != owner_of(block)) continue;
    for (const auto& each : page.gaps) {
      if (each.second >= block.footprint && each.second < gap.second) best = &page, gap = each;
    }
  }
  if (best == nullptr) return 0;
  const auto [address, size] = gap;
  best->gaps.erase(address);
  if (size > block.footprint) best->gaps[address + block.footprint] = size - block.footprint;
  return address;
}

void add_gap(Page& page, CUdeviceptr address, size_t bytes) {
  if (const auto next = page.gaps.extract(address + bytes)) bytes += next.mapped();
  const auto gap = page.gaps.emplace(address, bytes).first;
  if (gap == page.gaps.begin()) return;
  if (auto& [start, size] = *std::prev(gap); start + size == address) {
    size += bytes;
    page.gaps.erase(gap);
  }
}

}  // namespace

CUdeviceptr new_addresses(size_t bytes, size_t alignment, CUdeviceptr hint) {
  const CUdeviceptr exact = map_near(hint, bytes);
  if (exact % alignment == 0) return exact;
  munmap(to_pointer(exact), bytes);
  const CUdeviceptr wide = map_near(0, bytes + alignment);
  if (wide == 0) return 0;
  const CUdeviceptr start = round_up(wide, alignment);
  if (start > wide) munmap(to_pointer(wide), start - wide);
  munmap(to_pointer(start + bytes), wide + alignment - start);
  return start;
}

void drop_addresses(CUdeviceptr address, size_t bytes) {
  machine().work.require_unused(address, bytes, "freed");
  munmap(to_pointer(address), bytes);
}

CUdeviceptr place_block(Allocation& block) {
  const size_t large_rounding = block.kind == Kind::kPinned ? 4096 : kPage;
  block.footprint = round_up(block.bytes, is_packed(block) ? kPackedAlignment : large_rounding);
  if (!is_packed(block)) return take_pages(block, block.footprint);
  if (const CUdeviceptr address = take_gap(block)) return address;
  const CUdeviceptr start = take_pages(block, kPage);
  if (start == 0) return 0;
  machine().pages.push_back({owner_of(block), start, {{start, kPage}}});
  return take_gap(block);
}

void remove_block(CUdeviceptr address, const Allocation& block) {
  if (block.kind == Kind::kRegistered) {
    machine().work.require_unused(address, block.bytes, "unregistered");
    return return_memory(kHost, block.bytes);
  }
  if (!is_packed(block)) {
    drop_addresses(address, block.footprint);
    refund(block, block.footprint);
    return;
  }
  Machine& m = machine();
  m.work.require_unused(address, block.footprint, "freed");
  const auto page = std::find_if(m.pages.begin(), m.pages.end(),
                                 [&](const Page& each) { return address - each.start < kPage; });
  add_gap(*page, address, block.footprint);
  if (page->gaps.begin()->second < kPage) return;
  drop_addresses(page->start, kPage);
  refund(block, kPage);
  m.pages.erase(page);
}

}  // namespace gpusim
