// The order that the legacy stream keeps with blocking streams, per-thread ones among them.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "core/base/relaxed.h"

namespace gpumem {

// All streams but the legacy one count as one side. A real async free comes after the other side's
// earlier work, and a pooled one queues nothing. So the first after such work records a fence in
// its place. Only those fences end an epoch, so other calls rarely write here.
class alignas(64) ImplicitOrder {
 public:
  using Epoch = uint64_t;

  void note_blocking_stream() {
    if (!any_blocking_) any_blocking_ = true;
  }

  // After the call that may have queued it.
  void note_work(CUstream stream) {
    if (stream == CU_STREAM_PER_THREAD) note_blocking_stream();
    raise_to(last_work_[stream == CU_STREAM_LEGACY], epoch_.load());
  }

  // After a call that may have queued work on any stream, or put every stream behind some.
  void note_work_everywhere() {
    note_work(CU_STREAM_LEGACY);
    note_work(CU_STREAM_PER_THREAD);
  }

  // Whether a stream whose last such fence ended `ordered` needs another.
  bool has_work_since(Epoch ordered, CUstream stream) const {
    return any_blocking_ && last_work_[stream != CU_STREAM_LEGACY] > ordered;
  }

  // Before the fence is recorded.
  Epoch end_epoch() { return epoch_++; }

 private:
  std::atomic<bool> any_blocking_{false};
  std::atomic<Epoch> epoch_{1};
  std::array<std::atomic<Epoch>, 2> last_work_{};  // The legacy stream's is the second.
};

}  // namespace gpumem
