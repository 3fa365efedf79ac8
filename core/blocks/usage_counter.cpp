#include "core/blocks/usage_counter.h"

#include <algorithm>
#include <utility>

namespace gpumem {

void UsageCounter::charge(size_t bytes, bool in_arena, int blocks) {
  const Lock lock(lock_);
  blocks_ += blocks;
  total_.charged += bytes;
  if (in_arena) arena_.charged += bytes;
  while (!slack_holders_.empty() &&
         (total_.charged > total_.peak || arena_.charged > arena_.peak)) {
    flush_one();
  }
  for (Gauge* gauge : {&total_, &arena_}) gauge->peak = std::max(gauge->peak, gauge->charged);
  peak_ = total_.peak;
}

void UsageCounter::release(size_t bytes, bool in_arena) {
  const Lock lock(lock_);
  blocks_ -= 1;
  total_.charged -= bytes;
  if (in_arena) arena_.charged -= bytes;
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

UsageCounter::Usage UsageCounter::arena() {
  const Lock lock(lock_);
  flush_all();
  return {arena_.charged, arena_.peak};
}

void UsageCounter::reset_arena_peak() {
  const Lock lock(lock_);
  flush_all();
  arena_.peak = arena_.charged;
}

void UsageCounter::flush_one() {
  Slack& slack = *slack_holders_.back();
  slack_holders_.pop_back();
  const Lock lock(*slack.lock);
  total_.charged -= slack.bytes;
  arena_.charged -= std::exchange(slack.bytes, 0);
  slack.listed = false;
}

void UsageCounter::flush_all() {
  while (!slack_holders_.empty()) flush_one();
}

}  // namespace gpumem
