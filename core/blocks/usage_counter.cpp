#include "core/blocks/usage_counter.h"

#include <algorithm>
#include <utility>

namespace gpumem {

void UsageCounter::charge(size_t bytes, Gauge* pool, int blocks) {
  const Lock lock(lock_);
  blocks_ += blocks;
  total_.charged += bytes;
  if (pool != nullptr) pool->charged += bytes;
  while (!slack_holders_.empty() &&
         (total_.charged > total_.peak || (pool != nullptr && pool->charged > pool->peak))) {
    flush_one();
  }
  total_.peak = std::max(total_.peak, total_.charged);
  if (pool != nullptr) pool->peak = std::max(pool->peak, pool->charged);
  peak_ = total_.peak;
}

void UsageCounter::release(size_t bytes, Gauge* pool) {
  const Lock lock(lock_);
  blocks_ -= 1;
  total_.charged -= bytes;
  if (pool != nullptr) pool->charged -= bytes;
}

void UsageCounter::list(Slack* slack) {
  const Lock lock(lock_);
  slack_holders_.push_back(slack);
}

UsageCounter::Usage UsageCounter::total() {
  const Lock lock(lock_);
  flush_all();
  return {total_.charged, total_.peak};
}

UsageCounter::Usage UsageCounter::of(const Gauge& pool) {
  const Lock lock(lock_);
  flush_all();
  return {pool.charged, pool.peak};
}

void UsageCounter::reset_peak(Gauge& pool) {
  const Lock lock(lock_);
  flush_all();
  pool.peak = pool.charged;
}

void UsageCounter::flush_one() {
  Slack& slack = *slack_holders_.back();
  slack_holders_.pop_back();
  const Lock lock(*slack.lock);
  total_.charged -= slack.bytes;
  slack.pool->charged -= std::exchange(slack.bytes, 0);
  slack.listed = false;
}

void UsageCounter::flush_all() {
  while (!slack_holders_.empty()) flush_one();
}

}  // namespace gpumem
