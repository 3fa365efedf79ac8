// An async free is among the work that cuCtxWaitEvent and cuGreenCtxWaitEvent order.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr size_t kOrderedBytes = 40 * kMiB;  // More than one of the arena's chunks.

// A stream that frees, and the call that puts its later work behind an event.
struct OrderedStream {
  std::string name;
  CUstream stream;
  std::function<CUresult(CUevent)> order_after;
};

// Frees a block that a slow kernel uses, with only the context's wait between the two, and calls
// `then` with the stream that freed it and the one that used it.
void free_behind_each_context_wait(const std::function<void(CUstream, CUstream)>& then) {
  CUcontext primary = current_context();
  CUstream user = new_stream();
  CUevent used = new_event(CU_EVENT_DISABLE_TIMING);
  const auto try_each = [&](const std::vector<OrderedStream>& cases) {
    for (const OrderedStream& each : cases) {
      for (const bool async : {true, false}) {
        trying(each.name + (async ? ", an async block" : ", a cuMemAlloc block"));
        OK(cu.MemFreeAsync(async_block(kKiB, each.stream), each.stream));  // It is a known stream.
        const CUdeviceptr block =
            async ? async_block(kOrderedBytes, user) : device_block(kOrderedBytes);
        OK(cu.CtxSynchronize());
        slow_fill(block, kOrderedBytes, 1, user);
        OK(cu.EventRecord(used, user));
        OK(each.order_after(used));
        OK(cu.MemFreeAsync(block, each.stream));
        then(each.stream, user);
        OK(cu.CtxSynchronize());
      }
    }
  };
  const auto in_primary = [=](CUevent event) { return cu.CtxWaitEvent(primary, event); };
  try_each({{"a stream", new_stream(), in_primary},
            {"the legacy stream", CU_STREAM_LEGACY, in_primary},
            {"the per-thread stream", CU_STREAM_PER_THREAD, in_primary}});

  const Green green = new_green_context();
  try_each({{"a green stream", green.stream,
             [&](CUevent event) { return cu.GreenCtxWaitEvent(green.handle, event); }},
            {"a green stream, by its context", green.stream,
             [&](CUevent event) { return cu.CtxWaitEvent(green.context, event); }},
            {"a green stream, by the primary context", green.stream, in_primary}});

  CUcontext second = new_context();
  CUstream seconds = new_stream();
  OK(cu.CtxSetCurrent(primary));
  try_each({{"another context's stream", seconds,
             [=](CUevent event) { return cu.CtxWaitEvent(second, event); }}});
}

TEST_P(Everywhere, BlockFreedBehindAContextsWaitIsNotReusedEarly) {
  NEEDS(!is("OldDriver"));
  run([] {
    CUstream other = new_stream();
    free_behind_each_context_wait([&](CUstream /*freeing*/, CUstream /*user*/) {
      const std::array blocks{async_block(kOrderedBytes, other), device_block(kOrderedBytes)};
      for (const CUdeviceptr block : blocks) fill(block, kOrderedBytes, 2, other);
      for (const CUdeviceptr block : blocks) REQUIRE(holds(block, kOrderedBytes, 2));
      for (const CUdeviceptr block : blocks) OK(cu.MemFree(block));
    });
  });
}

TEST_P(Everywhere, BlockFreedBehindAContextsWaitIsNotUnmappedEarly) {
  NEEDS(!is("OldDriver"));
  run([] {
    free_behind_each_context_wait([](CUstream freeing, CUstream user) {
      OK(cu.MemPoolTrimTo(default_pool(), 0));
      OK(cu.StreamSynchronize(freeing));
      OK(cu.MemPoolTrimTo(default_pool(), 0));
      OK(cu.StreamSynchronize(user));
    });
  });
}

TEST_P(Everywhere, WaitForAStreamThatFreedBehindAContextsWaitCoversTheEvent) {
  NEEDS(!is("OldDriver"));
  run([] {
    free_behind_each_context_wait([](CUstream freeing, CUstream user) {
      OK(cu.StreamSynchronize(freeing));
      OK(cu.StreamQuery(user));
    });
  });
}

TEST_P(Everywhere, IdleReleaseLeavesABlockThatIsFreedBehindAContextsWait) {
  NEEDS(is("Auto") || is("NoPool"));
  run(
      [] {
        free_behind_each_context_wait([](CUstream /*freeing*/, CUstream user) {
          std::this_thread::sleep_for(std::chrono::milliseconds(15));
          OK(cu.StreamSynchronize(user));
        });
      },
      {}, {"GPUMEM_IDLE_RELEASE=2ms"});
}

}  // namespace
}  // namespace gpumem::test
