// The default free waits as the driver's does: for the same work, with the same output and errors,
// and asleep or spinning alike.
#include <atomic>
#include <ctime>

#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

void print_mark() {
  std::puts("mark");
  std::fflush(stdout);
}

// What say(0), a mark, say(1), a mark and so on print.
std::string sayings_between_marks(size_t count) {
  std::string text;
  for (size_t value = 0; value < count; ++value)
    text += "say " + std::to_string(value) + "\nmark\n";
  return text;
}

std::chrono::nanoseconds time_on_cpu() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// For a device and a pinned block. On a GPU, a thread that sleeps uses next to no time.
void require_frees_to_sleep(bool sleeps) {
  for (const BlockKind& kind : {waiting_kinds().front(), waiting_kinds().back()}) {
    trying(kind.name + (sleeps ? ", asleep" : ", spinning"));
    OK(kind.free(kind.make()));
    const CUdeviceptr block = kind.make();
    fill(block, kKiB, 1, nullptr, 100);
    const auto before = time_on_cpu();
    OK(kind.free(block));
    REQUIRE_EQ(
        on_gpu() ? time_on_cpu() - before < std::chrono::milliseconds(40) : sim->last_wait_slept(),
        sleeps);
  }
}

TEST_P(Everywhere, EveryWaitingFreeFlushesWhatKernelsPrint) {
  NEEDS(free_blocks_the_host());
  const Outcome outcome = run([] {
    CUstream stream = new_stream();
    int count = 0;
    for (const BlockKind& kind : waiting_kinds()) {
      for (const bool has_ended : {false, true}) {
        const CUdeviceptr block = kind.make();
        say(count++, stream, has_ended ? 0 : 10);
        if (has_ended) {  // A query that succeeds flushes nothing, so the free still has to.
          if (sim != nullptr) sim->step();
          REQUIRE(eventually([&] { return cu.StreamQuery(stream) == CUDA_SUCCESS; }));
        }
        OK(kind.free(block));
        print_mark();
      }
    }
  });
  EXPECT_EQ(outcome.output, sayings_between_marks(2 * waiting_kinds().size()));
}

TEST_P(Everywhere, CudaFreeOfAnAsyncBlockFlushesButDoesNotWait) {
  NEEDS(free_blocks_the_host());
  const Outcome outcome = run([] {
    CUstream stream = new_stream();
    const std::array blocks{async_block(kMiB, stream), async_block(kMiB, stream)};
    OK(cu.StreamSynchronize(stream));
    say(0, stream);
    let_work_end();
    OK(cu.MemFree(blocks[0]));
    print_mark();
    fill(0, 0, 0, stream, 200);
    OK(cu.MemFree(blocks[1]));
    REQUIRE_EQ(cu.StreamQuery(stream), CUDA_ERROR_NOT_READY);
  });
  EXPECT_EQ(outcome.output, sayings_between_marks(1));
}

TEST_P(Everywhere, EveryWaitingFreeReturnsTheFaultOfAKernelBeforeIt) {
  NEEDS(free_blocks_the_host());
  for (const BlockKind& kind : waiting_kinds()) {
    const Outcome outcome = run([&] {
      trying(kind.name);
      OK(kind.free(kind.make()));
      const std::array blocks{kind.make(), kind.make()};
      CUstream stream = new_stream();
      say(0, stream);
      fault(stream, 10);
      REQUIRE_EQ(kind.free(blocks[0]), CUDA_ERROR_ILLEGAL_ADDRESS);
      print_mark();
      REQUIRE_EQ(kind.free(blocks[1]), CUDA_ERROR_ILLEGAL_ADDRESS);
      CUdeviceptr block = 0;
      REQUIRE_EQ(kind.allocate(&block), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
    EXPECT_EQ(outcome.output, sayings_between_marks(1));
  }
}

TEST_P(Everywhere, FaultThatNoCallHasReportedFailsTheNextFreeOrAllocation) {
  NEEDS(free_blocks_the_host());
  for (const std::string first : {"small", "pinned", "async, then cuMemFree"}) {
    for (const bool frees : {true, false}) {
      if (!frees && first.starts_with("async")) continue;  // An async hit calls no driver.
      run([&] {
        trying(first + (frees ? ", freed" : ", allocated"));
        CUstream stream = new_stream();
        const std::vector<BlockKind> all = every_kind(stream);
        const BlockKind& kind = *std::find_if(
            all.begin(), all.end(), [&](const BlockKind& each) { return each.name == first; });
        CUdeviceptr block = kind.make();
        const CUdeviceptr cached = kind.make();
        OK(cu.CtxSynchronize());
        OK(kind.free(cached));
        fault(stream);
        let_work_end();
        REQUIRE_EQ(frees ? kind.free(block) : kind.allocate(&block), CUDA_ERROR_ILLEGAL_ADDRESS);
      });
    }
  }
}

TEST_P(Everywhere, FreeWaitsForEveryStreamOfItsContextAndItsGreenOnes) {
  NEEDS(free_blocks_the_host() && !is("OldDriver"));
  run([] {
    const Green green = new_green_context();
    for (const BlockKind& kind : waiting_kinds()) {
      trying(kind.name);
      for (CUstream stream : {CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, new_stream(), green.stream}) {
        const CUdeviceptr block = kind.make();
        std::atomic<bool> has_run{false};
        on_host(stream, [&] {
          std::this_thread::sleep_for(std::chrono::milliseconds(on_gpu() ? 10 : 0));
          has_run = true;
        });
        OK(kind.free(block));
        REQUIRE(has_run);
      }
    }
  });
}

TEST_P(Everywhere, FreeWaitsForItsBlocksContextAndNoOtherOnTheCard) {
  NEEDS(free_blocks_the_host());
  run([] {
    CUcontext owner = current_context();
    CUstream owners = new_stream();
    CUcontext other = new_context();
    CUstream others = new_stream();
    for (const BlockKind& kind : waiting_kinds()) {
      if (kind.name == "managed") continue;  // Nobody has measured whom its free waits for.
      trying(kind.name);
      OK(cu.CtxSetCurrent(owner));
      const std::array blocks{kind.make(), kind.make()};
      slow_fill(blocks[0], kKiB, 1, owners);
      OK(cu.CtxSetCurrent(other));
      OK(kind.free(blocks[0]));
      OK(cu.StreamQuery(owners));

      fill(0, 0, 0, others, 150);
      OK(kind.free(blocks[1]));
      REQUIRE_EQ(cu.StreamQuery(others), CUDA_ERROR_NOT_READY);
      OK(cu.StreamSynchronize(others));
    }
  });
}

TEST_P(Everywhere, FreeSleepsOrSpinsAsTheContextsFlagsSayNow) {
  NEEDS(free_blocks_the_host());
  run([] {
    require_frees_to_sleep(false);
    OK(cu.DevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_BLOCKING_SYNC));
    require_frees_to_sleep(true);
    on_another_thread([] { OK(cu.CtxSetFlags(CU_CTX_SCHED_SPIN)); });
    require_frees_to_sleep(false);
    OK(cu.CtxSetFlags(CU_CTX_SCHED_BLOCKING_SYNC));
    require_frees_to_sleep(true);
  });
}

TEST_P(Everywhere, EachContextsFreesFollowTheFlagsThatItStartedWith) {
  NEEDS(free_blocks_the_host());
  run([] {
    CUcontext primary = current_context();
    new_context(CU_CTX_SCHED_BLOCKING_SYNC);
    require_frees_to_sleep(true);
    OK(cu.CtxSetCurrent(primary));
    require_frees_to_sleep(false);
    OK(cu.DevicePrimaryCtxReset(0));
    OK(cu.DevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_BLOCKING_SYNC));
    use_device();
    require_frees_to_sleep(true);
  });
}

TEST(WaitingFree, CachesTheBlockAfterItsWait) {
  constexpr int kRounds = 5;
  const Outcome outcome = scenario({}, [] {
    for (int round = 0; round < kRounds; ++round) {
      const CUdeviceptr block = device_block(4 * kMiB);
      int* pinned = pinned_block(kMiB);
      say(round);
      OK(cu.MemFree(block));
      print_mark();
      OK(cu.MemFreeHost(pinned));
    }
  });
  EXPECT_EQ(outcome.output, sayings_between_marks(kRounds));
  EXPECT_EQ(outcome.number("/devices/0/hits"), kRounds - 1);
  EXPECT_EQ(outcome.number("/pinned/hits"), kRounds - 1);
}

}  // namespace
}  // namespace gpumem::test
