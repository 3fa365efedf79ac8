// Async frees that were left to the driver, in one context.
#pragma once

#include <atomic>

#include "core/base/relaxed.h"
#include "core/base/units.h"

namespace gpumem {

// The driver releases such bytes once it has seen the host wait for them. A cudaFree that gpumem
// serves shows it no wait, so a call that then runs out of memory must make one.
// Each count is of bytes since the start, and only grows.
class DriverFrees {
 public:
  void note_free_to_pool(size_t bytes) { freed_ += bytes; }
  void note_free_of_allocation(size_t bytes) { raise_to(last_allocation_, freed_ += bytes); }
  void note_hidden_wait() { raise_to(before_hidden_wait_, freed()); }

  // Read freed() before a wait for the context, and pass it here afterwards.
  size_t freed() const { return freed_; }
  void note_wait(size_t freed_before) { raise_to(before_wait_, freed_before); }

  // At most this much is still held that plain CUDA would have released.
  size_t overdue_bytes() const { return excess(before_hidden_wait_, before_wait_); }

  // Whether some of that may be outside the driver's pools, where plain CUDA would not keep it.
  bool has_overdue_allocation() const {
    return overdue_bytes() > 0 && last_allocation_ > before_wait_;
  }

 private:
  std::atomic<size_t> last_allocation_{0};
  std::atomic<size_t> freed_{0};
  std::atomic<size_t> before_hidden_wait_{0};
  std::atomic<size_t> before_wait_{0};
};

}  // namespace gpumem
