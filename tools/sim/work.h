// Work on streams: what is ordered after what, what has run, and what the host knows has run.
#pragma once

#include <cuda.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace gpusim {

[[noreturn]] void violation(const std::string& what);

struct Queue;

// A vector clock: for each queue, the last item of work that is covered.
using Clock = std::map<std::shared_ptr<Queue>, uint64_t>;

struct Queue {
  struct Item {
    Clock after;
    std::function<void()> run;
    bool on_host = false;  // A host function.
  };
  int device = 0;
  bool in_host_function = false;  // The first item is one, and has been handed to its thread.
  std::deque<Item> items;
  uint64_t submitted = 0;
  uint64_t completed = 0;
  uint64_t known = 0;             // The host has seen that this many are complete.
  uint64_t held_at = UINT64_MAX;  // This item does not end.
};

struct Access {
  CUdeviceptr address;
  size_t bytes;
  bool writes;
  CUdeviceptr backing = address;  // The same for two addresses at which the same bytes are mapped.
};

void merge(Clock& into, const Clock& other);
bool covers(const Clock& clock, const Clock& other);
bool is_complete(const Clock& clock);
bool is_held(const Clock& clock);

// All queued work, and the bytes that it uses. An item runs only after all that its clock covers.
// The machine's lock guards it.
class Work {
 public:
  // Adds an item after all that `clock` covers, and advances `clock` over it.
  void submit(const std::shared_ptr<Queue>& queue, Clock& clock,
              const std::vector<Access>& accesses, std::function<void()> run);

  // Runs what the clock covers. False if it must be called again after a host function has ended.
  bool run(const Clock& clock);
  bool step();  // The same, for all that is not held.

  // Tells the host that what the clock covers, which has run, is complete.
  void observe(const Clock& clock);

  // Waits until a host function is due, and calls it with the lock let go.
  void call_host_function(std::mutex& held);

  // After a fault, nothing more of the device's work takes effect.
  void abandon(int device);

  void release_holds();
  uint64_t unfinished() const;

  // It is a violation if the host does not know that all work on these bytes is complete.
  void require_unused(CUdeviceptr address, size_t bytes, const char* action) const;

 private:
  struct Use {
    Access access;
    std::shared_ptr<Queue> queue;
    uint64_t item;
  };

  std::vector<Use> uses_;  // Those that are not known to be over.
  Clock everything_;
  std::deque<std::shared_ptr<Queue>> due_;  // Each has a host function as its first item.
  std::condition_variable_any became_due_;
};

}  // namespace gpusim
