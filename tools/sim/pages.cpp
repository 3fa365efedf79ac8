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

// Unconfirmed: managed blocks are not packed, and take nothing of the card.
bool is_packed(const Allocation& block) {
  return block.context != nullptr && block.kind != Kind::kManaged && block.bytes <= kLargestPacked;
}

bool charge(const Allocation& block, size_t bytes) {
  return block.kind == Kind::kManaged ||
         take_memory(block.kind == Kind::kPinned ? kHost : block.device, bytes);
}

void refund(const Allocation& block, size_t bytes) {
  if (block.kind == Kind::kManaged) return;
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

CUdeviceptr take_first_gap(Page& page, size_t bytes) {
  const auto gap = std::find_if(page.gaps.begin(), page.gaps.end(),
                                [&](const auto& each) { return each.second >= bytes; });
  if (gap == page.gaps.end()) return 0;
  const auto [address, size] = *gap;
  page.gaps.erase(gap);
  if (size > bytes) page.gaps[address + bytes] = size - bytes;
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
  block.footprint = round_up(block.bytes, is_packed(block) ? kPackedAlignment : kPage);
  if (!is_packed(block)) return take_pages(block, block.footprint);
  for (Page& page : machine().pages) {
    if (page.owner != owner_of(block)) continue;
    if (const CUdeviceptr address = take_first_gap(page, block.footprint)) return address;
  }
  const CUdeviceptr start = take_pages(block, kPage);
  if (start == 0) return 0;
  machine().pages.push_back({owner_of(block), start, {{start, kPage}}});
  return take_first_gap(machine().pages.back(), block.footprint);
}

void remove_block(CUdeviceptr address, const Allocation& block) {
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
