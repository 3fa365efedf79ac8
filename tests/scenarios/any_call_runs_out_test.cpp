// Any call can run out of device memory, since a thread's first use of its own stream takes some.
// None may fail while gpumem holds idle bytes.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr const char* kStreamsTakeMemory = "GPUSIM_TRAITS=stream_memory";
constexpr const char* kCacheEverything = "GPUMEM_MAX_CACHED=100%";

// For good, with memory that no cache holds.
void take_the_rest_of_the_card() {
  const CUmemAllocationProp properties = device_memory_properties();
  for (size_t bytes = SIZE_MAX;
       (bytes = round_down(std::min(bytes, free_bytes()), kDriverPage)) > 0;) {
    CUmemGenericAllocationHandle handle = 0;
    if (cu.MemCreate(&handle, bytes, &properties, 0) != CUDA_SUCCESS) bytes /= 2;
  }
}

// Afterwards the card's only room is a block that the program has freed.
void leave_only_a_freed_block(size_t bytes, bool async) {
  const CUdeviceptr block = async ? async_block(bytes, CU_STREAM_LEGACY) : device_block(bytes);
  take_the_rest_of_the_card();
  OK(async ? cu.MemFreeAsync(block, CU_STREAM_LEGACY) : cu.MemFree(block));
  OK(cu.CtxSynchronize());
}

using FirstUse = std::pair<std::string, std::function<CUresult()>>;

// One of each sort of call on a stream.
std::vector<FirstUse> first_uses_of(CUstream own) {
  const CUdeviceptr data = device_block(kDriverPage);
  const CUdeviceptr spare = device_block(kDriverPage);
  int* pinned = pinned_block(kKiB);
  CUevent event = new_event();
  CUcontext context = current_context();
  return {
      {"a memset", [=] { return cu.MemsetD8Async(data, 1, kKiB, own); }},
      {"a kernel", [=] { return fill(data, kKiB, 1, own), CUDA_SUCCESS; }},
      {"a host function", [=] { return on_host(own, [] {}), CUDA_SUCCESS; }},
      {"an event's record", [=] { return cu.EventRecord(event, own); }},
      {"a wait for an event", [=] { return cu.StreamWaitEvent(own, event, 0); }},
      {"a query", [=] { return cu.StreamQuery(own); }},
      {"a wait", [=] { return cu.StreamSynchronize(own); }},
      {"a copy to the host", [=] { return cu.MemcpyDtoHAsync(pinned, data, kKiB, own); }},
      {"a copy from the host", [=] { return cu.MemcpyHtoDAsync(data, pinned, kKiB, own); }},
      {"a copy on the device", [=] { return cu.MemcpyDtoDAsync(data, data + kKiB, kKiB, own); }},
      {"a peer copy",
       [=] { return cu.MemcpyPeerAsync(data, context, data + kKiB, context, kKiB, own); }},
      {"a question about capture",
       [=] {
         CUstreamCaptureStatus status{};
         return cu.StreamIsCapturing(own, &status);
       }},
      {"a question about its context",
       [=] {
         CUcontext found = nullptr;
         return cu.StreamGetCtx(own, &found);
       }},
      {"a capture",
       [=] {
         OK(cu.StreamBeginCapture(own, CU_STREAM_CAPTURE_MODE_GLOBAL));
         return finish_capture(own);
       }},
      {"an async free", [=] { return cu.MemFreeAsync(spare, own); }},
      {"an async allocation", [=] { return cu.MemFreeAsync(async_block(kKiB, own), own); }}};
}

void try_each_first_use(CUstream own, bool async) {
  size_t bytes = kGiB;
  for (const FirstUse& use : first_uses_of(own)) {
    trying(use.first);
    leave_only_a_freed_block(bytes -= 48 * kMiB, async);  // Less than the last round left.
    on_another_thread([&] {
      OK(use.second());
      OK(cu.StreamSynchronize(own));
    });
  }
}

TEST_P(Everywhere, ThreadsFirstUseOfItsStreamGetsTheCachedBytes) {
  for (const bool async : {false, true}) {
    run([&] { try_each_first_use(CU_STREAM_PER_THREAD, async); }, {kStreamsTakeMemory},
        {kCacheEverything});
  }
}

TEST(AnyCall, PerThreadVariantsGetTheCachedBytes) {
  scenario({kStreamsTakeMemory, kCacheEverything}, [] {
    load_driver(/*per_thread=*/true);
    const CUdeviceptr data = device_block(kDriverPage);
    int word = 0;
    size_t bytes = 2 * kGiB;
    for (const Body& copy :
         std::vector<Body>{[&] { OK(cu.MemcpyHtoD(data, &word, sizeof word)); },
                           [&] { OK(cu.MemcpyDtoH(&word, data, sizeof word)); },
                           [&] { OK(cu.MemcpyDtoD(data, data + kKiB, kKiB)); }}) {
      leave_only_a_freed_block(bytes -= 48 * kMiB, false);
      on_another_thread(copy);
    }
    try_each_first_use(nullptr, false);
  });
}

TEST_P(Everywhere, CallThatRunsOutGetsTheCachedBytesWithoutEndingACapture) {
  for (const bool async : {false, true}) {
    run(
        [&] {
          const CUdeviceptr data = device_block(kDriverPage);
          CUstream capturing = new_stream();
          leave_only_a_freed_block(kGiB, async);
          OK(cu.StreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
          on_another_thread([&] {
            OK(cu.MemsetD8Async(data, 1, kKiB, CU_STREAM_PER_THREAD));
            OK(cu.StreamSynchronize(CU_STREAM_PER_THREAD));
          });
          OK(finish_capture(capturing));
        },
        {kStreamsTakeMemory}, {kCacheEverything});
  }
}

TEST_P(Everywhere, CallThatRunsOutOnACardThatIsReallyFullFails) {
  NEEDS_SIMULATOR();
  run(
      [] {
        const CUdeviceptr data = device_block(kDriverPage);
        take_the_rest_of_the_card();
        on_another_thread([&] {
          REQUIRE_EQ(cu.MemsetD8Async(data, 1, kKiB, CU_STREAM_PER_THREAD),
                     CUDA_ERROR_OUT_OF_MEMORY);
        });
        fill(data, kKiB, 2);
        REQUIRE(holds(data, kKiB, 2));
      },
      {kStreamsTakeMemory}, {kCacheEverything});
}

}  // namespace
}  // namespace gpumem::test
