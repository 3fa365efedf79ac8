// What the tests of single parts stand on: the simulated driver, with no preload in front of it.
#pragma once

#include <gtest/gtest.h>

#include "core/pools/memory.h"
#include "tests/support/files.h"
#include "tests/support/require.h"
#include "tools/client/cuda_api.h"
#include "tools/sim/control.h"

namespace gpumem::test {

inline constexpr size_t kCardBytes = 256 * kMiB;

// A card with one current context, and the few objects that every pool and fence is handed.
// Queued work runs only when something waits for it, and the driver ends the process if two uses of
// the same bytes are not ordered.
struct Rig {
  Rig();

  CUcontext new_context();  // It becomes current.
  CUstream new_stream();

  // Device memory that the driver has given out since the first context was made.
  size_t used_bytes() const { return sim->used_bytes(0) - used_at_start; }

  // Queues a write to the block's first byte and to the last that was asked for.
  void use(const Block& block, CUstream on);

  void queue_work(CUstream on);  // On bytes of its own.

  // Runs `body` while `stream` is in a capture, and requires that the capture survives.
  void while_capturing(const std::function<void()>& body);

  // The Allocator's part in a call, with no limit, wait or retry. A null `on` is a call that is not
  // stream-ordered. The block to free must no longer be in use.
  CUresult try_allocate(Pool& pool, size_t bytes, Block*& block, CUstream on = nullptr,
                        bool is_retry = false);
  Block* allocate(Pool& pool, size_t bytes, CUstream on = nullptr);
  void free(Block* block);

  // The first half of a free: takes the block away from the program.
  static Block* claim(Block* block);

  // Has the pool give back all that it can of what was freed by that stamp.
  void drain(Pool& pool, Stamp freed_by = kEndOfTime);

  CudaApi cu;
  const GpusimControls* sim = nullptr;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  size_t used_at_start = 0;

  Ordering ordering;
  BlockTable table;
  Memory device{0, kCardBytes};
  Memory pinned{kPinnedHost, 16 * kGiB};
  ContextFences fences{ordering, 0, device.statistics};
};

// Runs a test's body in a process of its own, since the driver cannot be started twice. A body that
// waits for work that is held fails when its time is up.
void with_rig(const std::function<void(Rig&)>& body);

}  // namespace gpumem::test

#define EXPECT_CHECK_FAILS(statement) EXPECT_DEATH(statement, "gpumem: internal error")
