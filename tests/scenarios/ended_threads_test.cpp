// Memory that was freed on the per-thread stream of a thread that has ended.
#include <pthread.h>

#include "tests/scenarios/footprint.h"

namespace gpumem::test {
namespace {

CUdeviceptr fill_on_own_stream(size_t bytes, int value, int delay_ms = 0) {
  const CUdeviceptr block = async_block(bytes, CU_STREAM_PER_THREAD);
  fill(block, bytes, value, CU_STREAM_PER_THREAD, delay_ms);
  return block;
}

TEST(EndedThreads, LeaveNoMemoryBehindWhileTheDeviceIsNeverIdle) {
  for (const bool waits : {true, false}) {
    for (const size_t bytes : {kMiB, 24 * kMiB}) {
      scenario({}, [&] {
        trying(std::to_string(bytes) + (waits ? " bytes, with a wait" : " bytes"));
        Meter meter(cu);
        keep_busy(new_stream());
        for (int request = 0; request < 150; ++request) {
          on_another_thread([&] {
            const CUdeviceptr block = fill_on_own_stream(bytes, request);
            if (waits) OK(cu.StreamSynchronize(CU_STREAM_PER_THREAD));
            OK(cu.MemFreeAsync(block, CU_STREAM_PER_THREAD));
          });
          if (!on_gpu()) sim->step();
          meter.sample();
        }
        REQUIRE_AT_MOST(meter.card_peak(), peak_bound(32 * kMiB));
      });
    }
  }
}

TEST(EndedThreads, GiveTheirMemoryBackWhileTheDeviceIsNeverIdle) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_IDLE_RELEASE=100ms"}, [] {
    Meter meter(cu);
    keep_busy(new_stream());
    on_another_thread(
        [] { OK(cu.MemFreeAsync(fill_on_own_stream(300 * kMiB, 1), CU_STREAM_PER_THREAD)); });
    REQUIRE(eventually([&] {
      sim->step();
      return meter.card() <= int64_t{kAllowance};
    }));
  });
}

TEST(EndedThreads, KeepTheirBlocksUntilTheirWorkEnds) {
  scenario({}, [] {
    on_another_thread(
        [] { OK(cu.MemFreeAsync(fill_on_own_stream(kMiB, -1, 30), CU_STREAM_PER_THREAD)); });
    on_another_thread([] { REQUIRE(holds(fill_on_own_stream(kMiB, 1), kMiB, 1)); });
  });
}

// A key that is made after the driver's has its destructor run after the thread's stream has ended.
TEST(EndedThreads, LateDestructorHasANewStream) {
  NEEDS_SIMULATOR();
  scenario({}, [] {
    static CUdeviceptr late = 0;
    pthread_key_t key{};
    OK(pthread_key_create(&key, [](void* /*value*/) {
      OK(cu.MemFreeAsync(fill_on_own_stream(kMiB, -2), CU_STREAM_PER_THREAD));
      late = fill_on_own_stream(kMiB, 1);
    }));
    on_another_thread([&] {
      OK(pthread_setspecific(key, &late));
      OK(cu.MemFreeAsync(fill_on_own_stream(kMiB, -1), CU_STREAM_PER_THREAD));
    });
    const CUdeviceptr next = fill_on_own_stream(kMiB, 2);
    REQUIRE(holds(late, kMiB, 1) && holds(next, kMiB, 2));
  });
}

}  // namespace
}  // namespace gpumem::test
