#include "tools/sim/work.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "tools/sim/control.h"

namespace gpusim {
namespace {

bool overlap(CUdeviceptr one, size_t one_bytes, CUdeviceptr other, size_t other_bytes) {
  return one < other + other_bytes && other < one + one_bytes;
}

}  // namespace

void violation(const std::string& what) {
  std::fflush(stdout);
  std::fprintf(stderr, "simulated driver: %s\n", what.c_str());
  _exit(kGpusimViolationStatus);
}

void merge(Clock& into, const Clock& other) {
  for (const auto& [queue, last] : other) into[queue] = std::max(into[queue], last);
  std::erase_if(into, [](const auto& entry) { return entry.second <= entry.first->known; });
}

bool covers(const Clock& clock, const Clock& other) {
  return std::all_of(other.begin(), other.end(), [&](const auto& entry) {
    const auto found = clock.find(entry.first);
    return entry.second <= std::max(entry.first->known, found == clock.end() ? 0 : found->second);
  });
}

bool is_complete(const Clock& clock) {
  return std::all_of(clock.begin(), clock.end(),
                     [](const auto& entry) { return entry.first->completed >= entry.second; });
}

bool is_held(const Clock& clock) {
  return std::any_of(clock.begin(), clock.end(),
                     [](const auto& entry) { return entry.first->held_at <= entry.second; });
}

void Work::submit(const std::shared_ptr<Queue>& queue, Clock& clock,
                  const std::vector<Access>& accesses, std::function<void()> run) {
  for (const Access& access : accesses) {
    for (const Use& use : uses_) {
      if ((access.writes || use.access.writes) &&
          overlap(use.access.backing, use.access.bytes, access.backing, access.bytes) &&
          !covers(clock, {{use.queue, use.item}})) {
        violation("two uses of the same bytes are not ordered");
      }
    }
  }
  queue->items.push_back({clock, std::move(run)});
  clock[queue] = everything_[queue] = ++queue->submitted;
  for (const Access& access : accesses) uses_.push_back({access, queue, queue->submitted});
}

// Each item's clock covers all that is before it, so the depth is at most the number of queues.
bool Work::run(const Clock& clock) {  // NOLINT(misc-no-recursion)
  for (const auto& [queue, last] : clock) {
    while (queue->completed < last) {
      Queue::Item& item = queue->items.front();
      if (queue->in_host_function || !run(item.after)) return false;
      if (item.on_host) {
        queue->in_host_function = true;
        due_.push_back(queue);
        became_due_.notify_one();
        return false;
      }
      if (const auto action = std::exchange(item.run, nullptr)) action();
      queue->items.pop_front();
      ++queue->completed;
    }
  }
  return true;
}

void Work::call_host_function(std::mutex& held) {
  became_due_.wait(held, [&] { return !due_.empty(); });
  const std::shared_ptr<Queue> queue = due_.front();
  due_.pop_front();
  if (const auto function = std::exchange(queue->items.front().run, nullptr)) {
    observe(queue->items.front().after);
    held.unlock();
    function();
    held.lock();
  }
  queue->items.pop_front();
  ++queue->completed;
  queue->in_host_function = false;
}

void Work::abandon(int device) {
  for (const auto& [queue, last] : everything_) {
    if (queue->device != device) continue;
    queue->held_at = UINT64_MAX;
    for (Queue::Item& item : queue->items) item.run = nullptr;
  }
  std::erase_if(uses_, [&](const Use& use) { return use.queue->device == device; });
}

void Work::observe(const Clock& clock) {
  if (covers({}, clock)) return;
  for (const auto& [queue, last] : clock) queue->known = std::max(queue->known, last);
  std::erase_if(uses_, [](const Use& use) { return use.item <= use.queue->known; });
  merge(everything_, {});
}

bool Work::step() {
  for (const auto& [queue, last] : everything_) {
    while (queue->completed < std::min(last, queue->held_at - 1) &&
           !is_held(queue->items.front().after)) {
      if (!run({{queue, queue->completed + 1}})) return false;
    }
  }
  return true;
}

void Work::release_holds() {
  for (const auto& [queue, last] : everything_) queue->held_at = UINT64_MAX;
}

uint64_t Work::unfinished() const {
  uint64_t count = 0;
  for (const auto& [queue, last] : everything_) count += last - queue->completed;
  return count;
}

void Work::require_unused(CUdeviceptr address, size_t bytes, const char* action) const {
  for (const Use& use : uses_) {
    if (overlap(use.access.address, use.access.bytes, address, bytes)) {
      violation(std::string("memory is ") + action + " while it may be in use");
    }
  }
}

}  // namespace gpusim
