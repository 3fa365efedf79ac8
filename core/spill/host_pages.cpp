#include "core/spill/host_pages.h"

#include <algorithm>
#include <vector>

namespace gpumem {

CUresult HostPages::take(const DeviceProperties& card, size_t bytes, Handle& pages) {
  for (;; release_one(Time::max())) {
    const Lock lock(mutex_);
    const auto same = std::find_if(idle_.begin(), idle_.end(), [&](const Idle& each) {
      return each.card == card.ordinal && each.bytes == bytes;
    });
    if (same != idle_.end()) {
      pages = same->pages;
      idle_bytes_ -= bytes;
      idle_.erase(same);
      return CUDA_SUCCESS;
    }
    if (bytes > most_bytes_ - made_ + idle_bytes_) return CUDA_ERROR_OUT_OF_MEMORY;
    if (bytes > most_bytes_ - made_) continue;
    made_ += bytes;
    break;
  }
  const CUmemAllocationProp properties = card.host_pages();
  const CUresult result = driver.cuMemCreate(&pages, bytes, &properties, 0);
  const Lock lock(mutex_);
  if (result != CUDA_SUCCESS) made_ -= bytes;
  return result;
}

void HostPages::give_back(const DeviceProperties& card, size_t bytes, Handle pages) {
  const Lock lock(mutex_);
  idle_.push_back({card.ordinal, bytes, pages, now()});
  idle_bytes_ += bytes;
}

void HostPages::prepare(const DeviceProperties& card, size_t bytes, size_t count) {
  std::vector<Handle> ready;
  ready.reserve(count);
  for (Handle pages = 0; ready.size() < count && take(card, bytes, pages) == CUDA_SUCCESS;)
    ready.push_back(pages);
  for (const Handle pages : ready) give_back(card, bytes, pages);
}

size_t HostPages::room() {
  const Lock lock(mutex_);
  return most_bytes_ - made_ + idle_bytes_;
}

bool HostPages::release_one(Time came_back_before) {
  Handle pages = 0;
  {
    const Lock lock(mutex_);
    if (idle_.empty() || idle_.front().since >= came_back_before) return false;
    pages = idle_.front().pages;
    idle_bytes_ -= idle_.front().bytes;
    made_ -= idle_.front().bytes;
    idle_.pop_front();
  }
  driver.cuMemRelease(pages);
  return true;
}

}  // namespace gpumem
