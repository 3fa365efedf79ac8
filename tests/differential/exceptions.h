// Where gpumem may differ from plain CUDA. This is the list of docs/compatibility.md: codes that
// only a faulty program gets, and that an async hit cannot give without calling the driver.
#pragma once

#include <utility>

#include "tests/differential/world.h"

namespace gpumem::differential {

// Plain CUDA reports these for the page that a pinned block was packed into.
inline constexpr unsigned kFlagsOfThePage = CU_MEMHOSTALLOC_PORTABLE;

// Skips an async allocation or free that the list covers. Its last entry, the use of a freed
// block, needs no check: World forgets a block's address when it is freed.
inline void skip_documented_exceptions(const World& world, const Stream& stream) {
  // On an ordinary stream, during a capture that forbids it to this thread.
  require(world.is_captured(stream) || !world.capture_forbids_unsafe_calls());
  // After a kernel's fault that no call has yet reported.
  require(world.fault.none() || world.fault_is_reported);
}

// CUDA orders an async free behind a cuCtxWaitEvent, and so does gpumem. But driver 580 then says
// that the free's stream is idle, so nothing is compared that would show the difference.
inline void queue_async_free(World& world, Stream& stream) {
  const Work barrier = std::exchange(world.context().barrier, {});
  world.queue(stream);
  world.context().barrier = barrier;
}

}  // namespace gpumem::differential
