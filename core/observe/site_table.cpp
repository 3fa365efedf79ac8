#include "core/observe/site_table.h"

namespace gpumem {

void SiteTable::allocate(Address address, uint64_t bytes, uint32_t site, uint32_t device) {
  ++changes_;
  Entry& entry = blocks_[address];
  if (entry.live && entry.ranked())
    counters_.free(entry.allocated_at, entry.bytes);  // Freed unseen.
  entry = {bytes, site, 0, device, true};
  if (entry.ranked()) counters_.allocate(site, bytes);
}

void SiteTable::free(Address address, uint32_t site) {
  const auto found = blocks_.find(address);
  if (found == blocks_.end() || !found->second.live) return;
  ++changes_;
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
  ++changes_;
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

std::vector<UsedSite> SiteTable::all() const {
  std::vector<UsedSite> sites;
  sites.reserve(counters_.size());
  for (uint32_t site = 0; site < counters_.size(); ++site) {
    const SiteUsage usage = counters_.usage(site);
    if (usage.calls > 0) sites.push_back({usage, site});
  }
  return sites;
}

// Sites that hold nothing are among them, as they show which frames are only wrappers.
std::vector<UsedSite> SiteTable::holders_on(uint32_t device) const {
  std::vector<UsedSite> sites(counters_.size());
  for (uint32_t site = 0; site < sites.size(); ++site)
    sites[site] = {{.calls = counters_.usage(site).calls}, site};
  for (const auto& [address, entry] : blocks_) {
    if (entry.live && entry.device == device && entry.allocated_at < sites.size())
      sites[entry.allocated_at].usage.live_bytes += entry.bytes;
  }
  return sites;
}

}  // namespace gpumem
