#include "core/pools/arena/event_chains.h"

#include <vector>

namespace gpumem {

CUresult EventChains::record(CUevent event, Stream* stream, Forward forward) {
  {
    const Lock lock(lock_);
    Entry& entry = events_[event];
    entry.version = ++versions_;
    entry.points.clear();
    // Of two records that overlap, either may be the latest.
    if (entry.recording++ == 0 && stream != nullptr && !shared_.contains(event))
      stream->mark_point(entry.points);
  }
  const CUresult result = forward();
  const Lock lock(lock_);
  if (const auto found = events_.find(event); found != events_.end()) {
    --found->second.recording;
    if (result != CUDA_SUCCESS) found->second.points.clear();
  }
  return result;
}

CUresult EventChains::wait(CUevent event, Forward forward, FunctionRef<void(const Points&)> use) {
  const auto settled_entry = [&]() REQUIRES(lock_) -> const Entry* {
    const auto found = events_.find(event);
    if (found == events_.end()) return nullptr;
    const Entry& entry = found->second;
    return entry.recording == 0 && entry.version > forgotten_until_ && !entry.points.empty()
               ? &entry
               : nullptr;
  };
  uint64_t version = 0;
  if (started_) {
    const Lock lock(lock_);
    if (const Entry* entry = settled_entry()) version = entry->version;
  }
  GPUMEM_TRY(forward());
  if (version == 0) return CUDA_SUCCESS;
  const Lock lock(lock_);
  if (const Entry* entry = settled_entry(); entry != nullptr && entry->version == version)
    use(entry->points);
  return CUDA_SUCCESS;
}

void EventChains::destroy(CUevent event) {
  const Lock lock(lock_);
  events_.erase(event);
  shared_.erase(event);
}

void EventChains::share(CUevent event) {
  const Lock lock(lock_);
  events_.erase(event);
  shared_.insert(event);
}

void EventChains::forget_all() {
  if (!started_) return;
  const Lock lock(lock_);
  forgotten_until_ = versions_;
}

}  // namespace gpumem
