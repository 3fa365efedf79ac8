#include "core/observe/site_table.h"

namespace gpumem {
namespace {

std::string_view bytes_in(std::span<void*> addresses) {
  return {reinterpret_cast<const char*>(addresses.data()), addresses.size_bytes()};
}

}  // namespace

uint32_t SiteTable::find(std::span<void*> addresses) const {
  const auto found = ids_.find(bytes_in(addresses));
  return found == ids_.end() ? 0 : found->second;
}

uint32_t SiteTable::add(std::span<void*> addresses, Stack stack) {
  const auto id = static_cast<uint32_t>(stacks_.size());
  stacks_.push_back(std::move(stack));
  return ids_[keys_.emplace_back(bytes_in(addresses))] = id;
}

void SiteTable::allocate(Address address, uint64_t bytes, uint32_t site, uint32_t device) {
  Entry& entry = blocks_[address];
  if (entry.live && entry.ranked())
    counters_.free(entry.allocated_at, entry.bytes);  // Freed unseen.
  entry = {bytes, site, 0, device, true};
  if (entry.ranked()) counters_.allocate(site, bytes);
}

void SiteTable::free(Address address, uint32_t site) {
  const auto found = blocks_.find(address);
  if (found == blocks_.end() || !found->second.live) return;
  Entry& entry = found.value();
  if (entry.ranked()) counters_.free(entry.allocated_at, entry.bytes);
  entry.live = false;
  entry.freed_at = site;
  freed_.push_back(address);
  if (freed_.size() <= kFreesRemembered) return;
  const auto oldest = blocks_.find(freed_.front());
  if (oldest != blocks_.end() && !oldest->second.live && freed_.front() != address)
    blocks_.erase(freed_.front());
  freed_.pop_front();
}

uint32_t SiteTable::restore(Address address) {
  const auto found = blocks_.find(address);
  if (found == blocks_.end() || found->second.live) return 0;
  Entry& entry = found.value();
  entry.live = true;
  if (entry.ranked()) counters_.allocate(entry.allocated_at, entry.bytes, false);
  return entry.allocated_at;
}

std::optional<SiteTable::History> SiteTable::history(Address address) const {
  std::optional<History> found;
  for (const auto& [start, entry] : blocks_) {
    if (start == address && !entry.live)
      return History{start, entry.bytes, entry.allocated_at, entry.freed_at};
    if (entry.live && address - start < entry.bytes)
      found = {start, entry.bytes, entry.allocated_at, {}};
  }
  return found;
}

std::vector<SiteView> SiteTable::all() const {
  std::vector<SiteView> sites(counters_.size());
  for (uint32_t id = 0; id < sites.size(); ++id) sites[id] = {counters_.usage(id), stacks_[id]};
  return sites;
}

std::vector<SiteView> SiteTable::holders_on(uint32_t device) const {
  std::vector<SiteView> sites(stacks_.size());
  for (const auto& [address, entry] : blocks_) {
    if (!entry.live || entry.device != device) continue;
    sites[entry.allocated_at].stack = stacks_[entry.allocated_at];
    sites[entry.allocated_at].usage.live_bytes += entry.bytes;
  }
  return sites;
}

}  // namespace gpumem
