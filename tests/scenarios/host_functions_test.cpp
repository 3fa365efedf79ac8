// The driver refuses allocations and frees inside a host function, and so does gpumem.
#include <atomic>

#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

TEST_P(Everywhere, HostFunctionCannotAllocateOrFreeAndItsBlocksStayValid) {
  const Outcome outcome = run([] {
    CUstream stream = new_stream();
    for (const BlockKind& kind : every_kind(stream)) {
      trying(kind.name);
      const CUdeviceptr block = kind.make();
      OK(kind.free(kind.make()));  // So that a hit is at hand.
      fill(block, kKiB, 7, stream);
      std::atomic<int> calls{0};
      for (int round = 0; round < 2; ++round) {  // A thread's second call may take a shorter way.
        on_host(stream, [&] {
          CUdeviceptr refused = 0;
          REQUIRE_EQ(kind.allocate(&refused), CUDA_ERROR_NOT_PERMITTED);
          REQUIRE_EQ(kind.free(block), CUDA_ERROR_NOT_PERMITTED);
          ++calls;
        });
      }
      OK(cu.StreamSynchronize(stream));
      REQUIRE_EQ(calls, 2);

      const CUdeviceptr next = kind.make();
      REQUIRE(next != block);
      fill(next, kKiB, 8, stream);
      REQUIRE(holds(block, kKiB, 7));
      OK(kind.free(block));
      OK(kind.free(next));
    }
  });
  EXPECT_EQ(outcome.number("/totals/live_blocks"), 0);
}

TEST_P(Everywhere, HostFunctionIsRefusedBeforeItsArgumentsAreLookedAt) {
  run([] {
    CUstream stream = new_stream();
    const std::array blocks{device_block(kMiB), async_block(kMiB, stream)};
    std::atomic<bool> has_run{false};
    on_host(stream, [&] {
      for (const CUdeviceptr bad :
           {CUdeviceptr{0}, CUdeviceptr{77}, blocks[0] + 512, blocks[1] + 512}) {
        REQUIRE_EQ(cu.MemFree(bad), CUDA_ERROR_NOT_PERMITTED);
      }
      size_t free = 0;
      size_t total = 0;
      REQUIRE_EQ(cu.MemGetInfo(&free, &total), CUDA_ERROR_NOT_PERMITTED);
      for (const CUdeviceptr block : blocks) {
        CUdeviceptr start = 0;
        REQUIRE_EQ(cu.PointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, block),
                   CUDA_ERROR_NOT_PERMITTED);
        REQUIRE_EQ(cu.MemFreeAsync(block, nullptr), CUDA_ERROR_NOT_PERMITTED);
        REQUIRE_EQ(cu.MemFreeAsync(block, CU_STREAM_PER_THREAD), CUDA_ERROR_NOT_PERMITTED);
      }
      has_run = true;
    });
    OK(cu.StreamSynchronize(stream));
    REQUIRE(has_run);
    for (const CUdeviceptr block : blocks) OK(cu.MemFree(block));
  });
}

// The free holds whatever it holds until the host function has returned.
TEST_P(Everywhere, HostFunctionIsRefusedWhileAFreeWaitsForIt) {
  run([] {
    CUstream stream = new_stream();
    for (const BlockKind& kind : waiting_kinds()) {
      trying(kind.name);
      const std::array blocks{kind.make(), kind.make()};
      std::atomic<bool> has_run{false};
      slow_fill(blocks[0], kKiB, 1, stream);
      on_host(stream, [&] {
        CUdeviceptr refused = 0;
        REQUIRE_EQ(kind.allocate(&refused), CUDA_ERROR_NOT_PERMITTED);
        REQUIRE_EQ(kind.free(blocks[1]), CUDA_ERROR_NOT_PERMITTED);
        has_run = true;
      });
      OK(kind.free(blocks[0]));
      OK(cu.StreamSynchronize(stream));
      REQUIRE(has_run);
      OK(kind.free(blocks[1]));
    }
  });
}

// The usual way around the refusal: the host function tells a thread of the program's.
TEST_P(Everywhere, BlockThatAHostFunctionHandsOverCanBeFreedAtOnce) {
  run([] {
    CUstream stream = new_stream();
    CUstream other = new_stream();
    const CUdeviceptr block = async_block(40 * kMiB, stream);
    slow_fill(block, 40 * kMiB, 1, stream);
    std::atomic<bool> handed_over{false};
    on_host(stream, [&] { handed_over = true; });
    if (sim != nullptr) sim->step();
    REQUIRE(eventually([&] { return handed_over.load(); }));
    OK(cu.MemFreeAsync(block, other));
    const CUdeviceptr next = async_block(40 * kMiB, other);
    fill(next, 40 * kMiB, 2, other);
    REQUIRE(holds(next, 40 * kMiB, 2));
  });
}

}  // namespace
}  // namespace gpumem::test
