// A large pinned block is made of huge pages and registered, and must pass for the driver's own.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr size_t kLargePinned = 9 * kMiB + 100;
const Environment kMayRegister{"GPUSIM_TRAITS=host_pointers"};

// As core/os/huge_pages.cpp asks for them.
bool system_has_huge_pages() {
  constexpr int kCollapse = 25;
  auto* room =
      static_cast<char*>(mmap(nullptr, 4 * kMiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  char* start = room + -address_of(room) % (2 * kMiB);
  const bool has = mmap(start, 2 * kMiB, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start &&
                   (*start = 1) != 0 && madvise(start, 2 * kMiB, kCollapse) == 0;
  munmap(room, 4 * kMiB);
  return has;
}

TEST(FirstPinning, LargeBlockIsRegisteredAndGoesBackWhole) {
  NEEDS(!on_gpu() && system_has_huge_pages());
  scenario({"GPUSIM_TRAITS=host_pointers", "GPUMEM_IDLE_RELEASE=20ms"}, [] {
    int* block = pinned_block(kLargePinned);
    REQUIRE_EQ(sim->calls("cuMemHostRegister_v2"), 1);
    REQUIRE_EQ(sim->calls("cuMemHostAlloc"), 0);
    REQUIRE_EQ(block[kLargePinned / sizeof(int) - 1], 0);
    OK(cu.MemFreeHost(block));
    REQUIRE(
        eventually([&] { return sim->pinned_bytes() == 0 && msync(block, kMiB, MS_ASYNC) != 0; }));
  });
}

TEST(FirstPinning, DriverPinsWhereItsResultWouldDiffer) {
  NEEDS_SIMULATOR();
  scenario({"GPUSIM_TRAITS=host_pointers,far_node"}, [] {
    pinned_block(kLargePinned);
    REQUIRE_EQ(sim->calls("cuMemHostRegister_v2"), 0);
  });
  scenario(kMayRegister, [] {
    pinned_block(kLargePinned, CU_MEMHOSTALLOC_WRITECOMBINED);
    REQUIRE_EQ(sim->calls("cuMemHostRegister_v2"), 0);
    sim->fail("cuMemHostRegister_v2", 1, CUDA_ERROR_OPERATING_SYSTEM);
    pinned_block(kLargePinned);
    REQUIRE_EQ(sim->calls("cuMemHostAlloc"), 2);
  });
}

TEST_P(Everywhere, LargePinnedBlockHasTheDriversFlagsAndErrors) {
  run(
      [] {
        for (const unsigned asked : {0, CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTALLOC_DEVICEMAP}) {
          int* block = pinned_block(kLargePinned, asked);
          unsigned flags = 0;
          OK(cu.MemHostGetFlags(&flags, block + 1000));
          REQUIRE_EQ(flags, asked | CU_MEMHOSTALLOC_DEVICEMAP);
          REQUIRE_EQ(cu.MemHostRegister(block, kLargePinned, 0), CUDA_ERROR_INVALID_VALUE);
          REQUIRE_EQ(cu.MemHostUnregister(block), CUDA_ERROR_INVALID_VALUE);
          REQUIRE_EQ(cu.MemFree(address_of(block)), CUDA_ERROR_INVALID_VALUE);
          slow_fill(address_of(block), kLargePinned, 7);
          OK(cu.CtxSynchronize());
          REQUIRE_EQ(block[0], 7);
          OK(cu.MemFreeHost(block));
          REQUIRE_EQ(cu.MemFreeHost(block), CUDA_ERROR_INVALID_VALUE);
        }
      },
      kMayRegister);
}

// A block of this size is not kept, so its free is the driver's wait.
TEST(FirstPinning, FreeOfABlockThatGoesBackWaitsFlushesAndReportsAFault) {
  const Outcome outcome = scenario(kMayRegister, [] {
    int* first = pinned_block(70 * kMiB);
    int* second = pinned_block(70 * kMiB);
    say(1, new_stream(), 30);
    OK(cu.MemFreeHost(first));
    std::puts("freed");
    std::fflush(stdout);
    fault(nullptr, 30);
    REQUIRE_EQ(cu.MemFreeHost(second), CUDA_ERROR_ILLEGAL_ADDRESS);
  });
  EXPECT_EQ(outcome.output, "say 1\nfreed\n");
}

TEST(FirstPinning, AsyncFreeThatWouldJoinACaptureIsRefusedAndFreesNothing) {
  NEEDS(on_gpu() || system_has_huge_pages());
  scenario(kMayRegister, [] {
    int* block = pinned_block(kLargePinned);
    CUstream captured = blocking_stream();
    OK(cu.StreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
    REQUIRE_EQ(cu.MemFreeAsync(address_of(block), nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    REQUIRE_EQ(finish_capture(captured), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    OK(cu.MemFreeHost(block));
  });
}

TEST(FirstPinning, ForkedChildSharesTheBlock) {
  NEEDS(on_gpu() || system_has_huge_pages());
  scenario(kMayRegister, [] {
    int* block = pinned_block(kLargePinned);
    const pid_t child = fork();
    if (child == 0) _exit(block[kMiB] = 5);
    REQUIRE_EQ(waitpid(child, nullptr, 0), child);
    REQUIRE_EQ(block[kMiB], 5);
  });
}

TEST(FirstPinning, ForkedChildDoesNotKeepIdleBlocks) {
  for (const Environment& environment : {Environment{}, kMayRegister}) {
    scenario(environment, [] {
      int* idle = pinned_block(kLargePinned);
      OK(cu.MemFreeHost(idle));
      const pid_t child = fork();
      if (child == 0) _exit(msync(idle, kMiB, MS_ASYNC) == 0 ? 1 : 0);
      int status = -1;
      REQUIRE_EQ(waitpid(child, &status, 0), child);
      REQUIRE_EQ(status, 0);
      pinned_block(kLargePinned)[kMiB] = 1;
    });
  }
}

TEST(FirstPinning, ProtectionDoesNotOutliveItsBlock) {
  const Outcome outcome = scenario(kMayRegister, [] {
    int* guarded = pinned_block(kLargePinned);
    OK(mprotect(guarded, kMiB, PROT_NONE));
    OK(cu.MemFreeHost(guarded));
    *pinned_block(kLargePinned) = 1;
  });
  EXPECT_EQ(outcome.number("/pinned/hits"), 1);
}

TEST(FirstPinning, BlockThatAForkedChildSharesIsNotReused) {
  const Outcome outcome = scenario({}, [] {
    int* shared = pinned_block(kLargePinned);
    const pid_t child = fork();
    if (child == 0) _exit(0);
    REQUIRE_EQ(waitpid(child, nullptr, 0), child);
    OK(cu.MemFreeHost(shared));
    for (int round = 0; round < 2; ++round) OK(cu.MemFreeHost(pinned_block(kLargePinned)));
  });
  EXPECT_EQ(outcome.number("/pinned/misses"), 2);
  EXPECT_EQ(outcome.number("/pinned/hits"), 1);
}

}  // namespace
}  // namespace gpumem::test
