// Freed bytes are not used again, or unmapped, before their last use is ordered or complete.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

// Large enough that the arena looks to other streams before it grows.
constexpr size_t kLarge = 40 * kMiB;

TEST_P(Everywhere, FreedBlockIsNotReusedUnderARunningKernel) {
  run([] {
    CUstream slow = new_stream();
    CUstream fast = new_stream();
    const CUdeviceptr first = device_block(kMiB);
    slow_fill(first, kMiB, 1, slow);
    OK(cu.MemFree(first));
    const CUdeviceptr second = device_block(kMiB);
    fill(second, kMiB, 2, fast);
    REQUIRE(holds(second, kMiB, 2));
  });
}

TEST_P(Everywhere, FreeIsTheOnlyWaitBeforeTheHostReadsPinnedMemory) {
  NEEDS(free_blocks_the_host());
  run([] {
    int* host = pinned_block(kKiB);
    host[0] = 0;
    CUstream stream = new_stream();
    const CUdeviceptr data = device_block(kKiB);
    const CUdeviceptr unrelated = device_block(4 * kMiB);
    slow_fill(data, kKiB, 7, stream);
    OK(cu.MemcpyDtoHAsync(host, data, kKiB, stream));
    OK(cu.MemFree(unrelated));
    REQUIRE_EQ(host[0], 7);
  });
}

TEST_P(Everywhere, FreeIsTheOnlyOrderBeforeAKernelOrACopy) {
  NEEDS(free_orders_streams());
  run([] {
    CUstream first = new_stream();
    CUstream second = new_stream();
    const CUdeviceptr data = device_block(sizeof(int));
    const auto write_then_free = [&] {
      const CUdeviceptr unrelated = device_block(4 * kMiB);
      slow_fill(data, sizeof(int), 1, first);
      OK(cu.MemFree(unrelated));
    };
    write_then_free();
    fill(data, sizeof(int), 2, second);
    REQUIRE(holds(data, sizeof(int), 2));

    write_then_free();
    int value = 3;
    OK(cu.MemcpyHtoD(data, &value, sizeof value));
    REQUIRE(holds(data, sizeof(int), 3));

    write_then_free();
    OK(cu.MemcpyDtoHAsync(&value, data, sizeof value, second));
    REQUIRE_EQ(value, 1);
  });
}

TEST_P(Everywhere, FreeIsTheOnlyWaitBeforeAQuery) {
  NEEDS(free_orders_streams());
  run([] {
    CUevent start = new_event();
    CUevent stop = new_event();
    float milliseconds = 0;
    const std::vector<std::function<CUresult()>> queries{
        [&] { return cu.EventElapsedTime(&milliseconds, start, stop); },
        [&] { return cu.EventQuery(stop); }, [] { return cu.StreamQuery(nullptr); }};
    for (const auto& query : queries) {
      const CUdeviceptr data = device_block(4 * kMiB);
      OK(cu.EventRecord(start, nullptr));
      slow_fill(data, kKiB, 1);
      OK(cu.EventRecord(stop, nullptr));
      OK(cu.MemFree(data));
      OK(query());
    }
    REQUIRE(!on_gpu() || milliseconds > 25);
  });
}

TEST_P(Everywhere, PinnedBlockIsNotReusedUnderARunningCopy) {
  run(
      [] {
        CUstream stream = new_stream();
        const CUdeviceptr data = device_block(kKiB);
        int* first = pinned_block(kKiB);
        slow_fill(data, kKiB, 1, stream);
        OK(cu.MemcpyDtoHAsync(first, data, kKiB, stream));
        OK(cu.MemFreeHost(first));
        int* second = pinned_block(kKiB);
        second[0] = 2;
        OK(cu.CtxSynchronize());
        REQUIRE_EQ(second[0], 2);
      },
      {is("NoPool") ? "GPUMEM_USE_PINNED_POOL=0" : "GPUMEM_USE_PINNED_POOL=1"});
}

// Frees a block behind a slow kernel on the stream.
void leave_busy_block(size_t bytes, CUstream stream) {
  const CUdeviceptr block = async_block(bytes, stream);
  slow_fill(block, bytes, 1, stream);
  OK(cu.MemFreeAsync(block, stream));
}

void require_fresh_block(size_t bytes, CUstream stream) {
  const CUdeviceptr block = async_block(bytes, stream);
  fill(block, bytes, 2, stream);
  REQUIRE(holds(block, bytes, 2));
}

TEST_P(Everywhere, AsyncBlockIsNotReusedEarlyOnAnotherStream) {
  run([] {
    for (const size_t bytes : {kMiB, kLarge}) {
      leave_busy_block(bytes, new_stream());
      require_fresh_block(bytes, new_stream());
    }
  });
}

TEST_P(Everywhere, NewStreamWithAnOldHandleIsAnotherStream) {
  run([] {
    for (const size_t bytes : {kMiB, kMiB, kLarge, kLarge}) {
      CUstream old = new_stream();
      leave_busy_block(bytes, old);
      OK(cu.StreamDestroy(old));
      CUstream fresh = new_stream();
      require_fresh_block(bytes, fresh);
      OK(cu.StreamDestroy(fresh));
    }
  });
}

TEST_P(Everywhere, LaterStreamsProgressDoesNotFreeAWholeBlockOfAnEndedOne) {
  NEEDS_SIMULATOR();
  NEEDS(!is("NoPool"));
  for (const bool per_thread : {false, true}) {
    run([&] {
      const CUdeviceptr held = device_block(4 * kMiB);
      const CUdeviceptr other = device_block(8 * kMiB);
      on_another_thread([&] {
        CUstream stream = per_thread ? CU_STREAM_PER_THREAD : new_stream();
        sim->hold(stream);
        fill(held, 4 * kMiB, 1, stream);
        OK(cu.MemFreeAsync(held, stream));
        if (!per_thread) OK(cu.StreamDestroy(stream));
      });
      CUstream later = new_stream();
      OK(cu.MemFreeAsync(other, later));
      OK(cu.StreamSynchronize(later));
      fill(device_block(4 * kMiB), 4 * kMiB, 2, later);
      sim->release();
    });
  }
}

TEST_P(Everywhere, PerThreadStreamsAreDistinct) {
  run([] {
    leave_busy_block(kMiB, CU_STREAM_PER_THREAD);
    on_another_thread([] { require_fresh_block(kMiB, CU_STREAM_PER_THREAD); });
    on_another_thread([] { leave_busy_block(kMiB, CU_STREAM_PER_THREAD); });
    on_another_thread([] { require_fresh_block(kMiB, CU_STREAM_PER_THREAD); });
  });
}

TEST(Ordering, NullStreamIsTheThreadsOwnInThePerThreadVariants) {
  bare_scenario({}, [] {
    load_driver(true);
    use_device();
    leave_busy_block(kMiB, nullptr);
    on_another_thread([] { require_fresh_block(kMiB, nullptr); });
  });
}

TEST_P(Everywhere, EitherFreeTakesEitherBlock) {
  run([] {
    CUstream stream = new_stream();
    const CUdeviceptr whole = device_block(kMiB);
    slow_fill(whole, kMiB, 1, stream);
    OK(cu.MemFreeAsync(whole, stream));
    const CUdeviceptr next = device_block(kMiB);
    fill(next, kMiB, 2, new_stream());
    REQUIRE(holds(next, kMiB, 2));

    const CUdeviceptr ordered = async_block(kMiB, stream);
    OK(cu.StreamSynchronize(stream));
    OK(cu.MemFree(ordered));
    CUdeviceptr managed = 0;
    OK(cu.MemAllocManaged(&managed, kMiB, CU_MEM_ATTACH_GLOBAL));
    OK(cu.MemFree(managed));
  });
}

TEST(Ordering, PlainFreeOfAnAsyncBlockDoesNotForgetItsPreviousUser) {
  scenario({}, [] {
    CUstream stream = new_stream();
    leave_busy_block(kLarge, stream);
    OK(cu.MemFree(async_block(kLarge, stream)));
    require_fresh_block(kLarge, new_stream());
  });
}

TEST_P(Everywhere, SkippedWaitDoesNotLetMemoryBeUnmappedInUse) {
  NEEDS(free_orders_streams());
  run([] {
    CUstream user = new_stream();
    CUstream other = new_stream();
    cuuint64_t threshold = 0;
    OK(cu.MemPoolSetAttribute(default_pool(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    const CUdeviceptr barrier = device_block(kMiB);
    const CUdeviceptr data = async_block(kLarge, user);
    slow_fill(data, kLarge, 1, user);
    OK(cu.MemFree(barrier));
    OK(cu.MemFreeAsync(data, other));
    OK(cu.StreamSynchronize(other));  // Returns at once, and trims.
    OK(cu.CtxSynchronize());
  });
}

TEST(Ordering, StreamTakesItsOwnBlockBackWithNoDriverCall) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_IDLE_RELEASE=off"}, [] {
    for (CUstream stream : {new_stream(), CU_STREAM_PER_THREAD, CUstream{}}) {
      sim->hold(stream);
      const CUdeviceptr first = async_block(kMiB, stream);
      OK(cu.MemFreeAsync(first, stream));
      const uint64_t calls = sim->calls(nullptr);
      for (int round = 0; round < 100; ++round) {
        REQUIRE_EQ(async_block(kMiB, stream), first);
        OK(cu.MemFreeAsync(first, stream));
      }
      REQUIRE_EQ(sim->calls(nullptr), calls);
    }
  });
}

TEST(Ordering, StreamsOwnFenceFreesItsBytesBesideAnEndlessKernel) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    sim->hold(new_stream());
    CUstream stream = new_stream();
    leave_busy_block(kLarge, stream);
    sim->step();
    const uint64_t used = sim->used_bytes(0);
    async_block(kLarge, new_stream());
    REQUIRE_EQ(sim->used_bytes(0), used);
    REQUIRE_EQ(sim->calls("cuStreamWaitEvent"), 0);
  });
}

TEST(Ordering, DestroyedStreamsLastFreesAreFenced) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    sim->hold(new_stream());
    CUstream old = new_stream();
    const CUdeviceptr block = async_block(kMiB, old);
    OK(cu.MemFreeAsync(block, old));
    OK(cu.StreamDestroy(old));
    sim->step();
    REQUIRE_EQ(async_block(kMiB, new_stream()), block);
  });
}

TEST(Ordering, StreamWaitsForAnotherOnlyInsteadOfRunningOutOfMemory) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    const size_t most = free_bytes() / 10 * 7;
    CUstream blocked = new_stream();
    CUstream asking = new_stream();
    sim->hold(blocked);
    leave_busy_block(most, blocked);
    async_block(kLarge, asking);
    REQUIRE_EQ(sim->calls("cuStreamWaitEvent"), 0);
    const CUdeviceptr borrowed = async_block(most, asking);  // The host must not block.
    fill(borrowed, most, 2, asking);
    sim->release();
    REQUIRE(holds(borrowed, most, 2));
  });
}

TEST(Ordering, WaitingFreeDoesNotHoldUpOtherThreads) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_FREE=sync"}, [] {
    const CUdeviceptr data = device_block(kMiB);
    sim->hold(new_stream());
    std::thread freeing = start_thread([&] { OK(cu.MemFree(data)); });
    REQUIRE(eventually([] { return sim->blocked_threads() == 1; }));
    CUstream stream = new_stream();
    fill(device_block(kMiB), kMiB, 1, stream);
    OK(cu.MemFreeAsync(async_block(kLarge, stream), stream));
    OK(cu.StreamSynchronize(stream));
    sim->release();
    freeing.join();
  });
}

}  // namespace
}  // namespace gpumem::test
