// An async free takes part in the order that the legacy stream keeps with blocking ones, also where
// no other call on its stream does.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

// Frees a block on `stream`, behind a slow kernel on `user`.
void free_behind(CUstream user, CUstream stream) {
  const CUdeviceptr block = async_block(kMiB, stream);
  OK(cu.CtxSynchronize());
  slow_fill(block, kMiB, 1, user);
  OK(cu.MemFreeAsync(block, stream));
}

void require_unshared(CUdeviceptr block, CUstream stream) {
  fill(block, kMiB, 2, stream);
  REQUIRE(holds(block, kMiB, 2));
}

TEST_P(Everywhere, LegacyFreeAndAllocationOrderTwoBlockingStreams) {
  const Scratch folder;
  for (const std::string& setting :
       Environment{"GPUMEM_FILL=off", "GPUMEM_TRACE=" + folder / "trace", "GPUMEM_LIMIT=1GiB"}) {
    run(
        [] {
          CUstream first = blocking_stream();
          CUstream second = blocking_stream();
          for (int round = 0; round < 2; ++round) {
            free_behind(first, CU_STREAM_LEGACY);
            require_unshared(async_block(kMiB, CU_STREAM_LEGACY), second);
          }
        },
        {setting});
  }
}

TEST_P(Everywhere, LegacyFreeAndAllocationOrderTwoThreadsOwnStreams) {
  run([] {
    free_behind(CU_STREAM_PER_THREAD, CU_STREAM_LEGACY);
    const CUdeviceptr fresh = async_block(kMiB, CU_STREAM_LEGACY);
    on_another_thread([&] { require_unshared(fresh, CU_STREAM_PER_THREAD); });
  });
}

TEST_P(Everywhere, PerThreadStreamThatOnlySetsMemoryIsOrderedToo) {
  run([] {
    for (int value = 1; value <= 2; ++value) {
      const CUdeviceptr block = async_block(kMiB, CU_STREAM_LEGACY);
      on_another_thread([&] { OK(cu.MemsetD8Async(block, value, kMiB, CU_STREAM_PER_THREAD)); });
      OK(value == 1 ? cu.MemFreeAsync(block, CU_STREAM_LEGACY) : cu.CtxSynchronize());
      REQUIRE(value == 1 || holds(block, kMiB, 0x02020202));
    }
  });
}

TEST_P(Everywhere, WaitForABlockingStreamsFreeCoversTheLegacyStream) {
  run([] {
    CUstream stream = blocking_stream();
    CUstream other = new_stream();
    free_behind(CU_STREAM_LEGACY, stream);
    OK(cu.StreamSynchronize(stream));
    OK(cu.StreamDestroy(stream));
    require_unshared(async_block(kMiB, other), other);
  });
}

TEST_P(Everywhere, FreeThatIsAPerThreadStreamsFirstUseComesAfterTheLegacyStream) {
  run([] {
    const CUdeviceptr block = async_block(kMiB, CU_STREAM_LEGACY);
    slow_fill(block, kMiB, 1, CU_STREAM_LEGACY);
    OK(cu.MemFreeAsync(block, CU_STREAM_PER_THREAD));
    OK(cu.StreamSynchronize(CU_STREAM_PER_THREAD));
    OK(cu.MemPoolTrimTo(default_pool(), 0));
    CUstream other = new_stream();
    require_unshared(async_block(kMiB, other), other);
  });
}

TEST_P(Everywhere, QueryOfABlockingStreamsFreeCoversTheLegacyStream) {
  run([] {
    CUstream stream = blocking_stream();
    free_behind(CU_STREAM_LEGACY, stream);
    const CUdeviceptr fresh = async_block(kMiB, stream);
    while (cu.StreamQuery(stream) == CUDA_ERROR_NOT_READY) {
      if (sim != nullptr) sim->step();
    }
    require_unshared(fresh, new_stream());
  });
}

TEST_P(Everywhere, BlockingStreamsFreeIsNotUnmappedUnderTheLegacyStream) {
  run([] {
    CUstream stream = blocking_stream();
    free_behind(CU_STREAM_LEGACY, stream);
    OK(cu.StreamSynchronize(stream));
    OK(cu.MemPoolTrimTo(default_pool(), 0));
    OK(cu.CtxSynchronize());
  });
}

TEST_P(Everywhere, LegacyFreeOrdersOtherData) {
  run([] {
    const CUdeviceptr data = device_block(kMiB);
    const CUdeviceptr block = async_block(kKiB, CU_STREAM_LEGACY);
    slow_fill(data, kMiB, 1, blocking_stream());
    OK(cu.MemFreeAsync(block, CU_STREAM_LEGACY));
    require_unshared(data, blocking_stream());
  });
}

TEST_P(Everywhere, LegacyAllocationLeavesBlockingStreamsIndependent) {
  run([] {
    CUstream busy = blocking_stream();
    CUstream other = blocking_stream();
    const CUdeviceptr data = device_block(kMiB);
    OK(cu.MemFreeAsync(async_block(kKiB, CU_STREAM_LEGACY), CU_STREAM_LEGACY));
    fill(0, 0, 0, busy, 1000);
    async_block(kKiB, CU_STREAM_LEGACY);
    fill(data, kMiB, 1, other);
    OK(cu.StreamSynchronize(other));
    REQUIRE_EQ(cu.StreamQuery(busy), CUDA_ERROR_NOT_READY);
  });
}

TEST_P(Everywhere, LegacyEventOrdersAFreeBehindAnotherBlockingStream) {
  run([] {
    CUstream stream = blocking_stream();
    free_behind(stream, stream);  // Earlier work on the legacy stream must not stand in.
    const CUdeviceptr block = async_block(kMiB, stream);
    OK(cu.StreamSynchronize(stream));
    slow_fill(block, kMiB, 1, blocking_stream());
    OK(cu.EventRecord(new_event(), CU_STREAM_LEGACY));
    OK(cu.MemFreeAsync(block, stream));
    const CUdeviceptr fresh = async_block(kMiB, stream);
    OK(cu.StreamSynchronize(stream));
    require_unshared(fresh, new_stream());
  });
}

TEST_P(Everywhere, BlockingStreamDoesNotInheritTheOrderOfAnEndedOne) {
  run([] {
    CUstream ended = new_stream();
    CUstream stream = blocking_stream();
    const CUdeviceptr block = async_block(kMiB, ended);
    const CUdeviceptr spare = async_block(kKiB, ended);
    OK(cu.CtxSynchronize());
    slow_fill(block, kMiB, 1, CU_STREAM_LEGACY);
    OK(cu.MemFreeAsync(spare, ended));
    OK(cu.StreamSynchronize(ended));
    OK(cu.StreamDestroy(ended));
    OK(cu.MemFreeAsync(block, stream));
    const CUdeviceptr fresh = async_block(kMiB, stream);
    OK(cu.StreamSynchronize(stream));
    require_unshared(fresh, new_stream());
  });
}

// Another thread's wait can end between a free's stamp and its fence.
TEST(LegacyStream, WaitOnAnotherThreadDoesNotRetireAFreeThatIsNotYetOrdered) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    CUstream user = blocking_stream();
    CUstream other = new_stream();
    std::atomic<bool> done{false};
    std::thread waiter = start_thread([&] {
      while (!done) OK(cu.StreamSynchronize(CU_STREAM_LEGACY));
    });
    for (int round = 0; round < 20'000; ++round) {
      const CUdeviceptr block = device_block(kKiB);
      fill(block, kKiB, 1, other);
      OK(cu.StreamSynchronize(other));
      fill(block, kKiB, 2, user);
      OK(cu.MemFreeAsync(block, CU_STREAM_LEGACY));
    }
    done = true;
    waiter.join();
  });
}

TEST(LegacyStream, WaitForAFreeDoesNotCoverLaterWorkOnTheLegacyStream) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    CUstream stream = blocking_stream();
    free_behind(CU_STREAM_LEGACY, stream);
    sim->hold(CU_STREAM_LEGACY);
    OK(cu.StreamSynchronize(stream));
    REQUIRE_EQ(sim->unfinished_work(), 1);
    sim->release();
  });
}

TEST(LegacyStream, OneFenceCoversManyFreesAndNoneIsMadeWithoutABlockingStream) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_IDLE_RELEASE=off"}, [] {
    const auto free_ten_behind = [](CUstream user) {
      std::array<CUdeviceptr, 10> blocks{};
      for (CUdeviceptr& block : blocks) block = async_block(kKiB, CU_STREAM_LEGACY);
      OK(cu.CtxSynchronize());
      fill(device_block(kKiB), kKiB, 1, user);
      for (const CUdeviceptr block : blocks) OK(cu.MemFreeAsync(block, CU_STREAM_LEGACY));
    };
    free_ten_behind(new_stream());
    REQUIRE_EQ(sim->calls("cuEventRecord"), 0);
    CUstream blocking = blocking_stream();
    free_ten_behind(CU_STREAM_LEGACY);
    const uint64_t before = sim->calls("cuEventRecord");
    free_ten_behind(blocking);
    free_ten_behind(CU_STREAM_LEGACY);
    REQUIRE_EQ(sim->calls("cuEventRecord"), before + 1);
  });
}

TEST(LegacyStream, FreeThatCannotBeOrderedFailsAndKeepsItsBlock) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({}, [] {
    const CUdeviceptr block = async_block(kMiB, CU_STREAM_LEGACY);
    fill(block, kMiB, 1, blocking_stream());
    sim->fail("cuEventRecord", 1, CUDA_ERROR_UNKNOWN);
    REQUIRE_EQ(cu.MemFreeAsync(block, CU_STREAM_LEGACY), CUDA_ERROR_UNKNOWN);
    OK(cu.MemFreeAsync(block, CU_STREAM_LEGACY));
    require_unshared(async_block(kMiB, CU_STREAM_LEGACY), blocking_stream());
  });
  EXPECT_EQ(outcome.number("/totals/live_blocks"), 1);
}

}  // namespace
}  // namespace gpumem::test
