// The life of the process: fork, exec, threads that end, and exit.
#include <fcntl.h>
#include <sys/wait.h>

#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

#ifdef __SANITIZE_ADDRESS__
// ASan does not take its allocator's locks for a fork, so the child may find one held for ever.
constexpr bool kCanForkBesideThreads = false;
#else
constexpr bool kCanForkBesideThreads = true;
#endif

void use_every_heap(CUstream stream = CU_STREAM_PER_THREAD) {
  OK(cu.MemFree(device_block(kMiB)));
  OK(cu.MemFreeAsync(async_block(kMiB, stream), stream));
  OK(cu.MemFreeHost(pinned_block(kMiB)));
}

void require_child_passes(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    std::exit(0);
  }
  int status = 1;
  waitpid(child, &status, 0);
  REQUIRE_EQ(status, 0);
}

size_t count_reports(const std::string& text) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find("of CUDA use", at)) != std::string::npos; ++at) ++count;
  return count;
}

TEST_P(Everywhere, ExitHandlersAndThreadDestructorsMayFree) {
  const Outcome outcome = bare_scenario(GetParam().environment, [] {
    static CUdeviceptr at_exit = 0;
    // Before CUDA starts, like a global's destructor. The real driver may be gone by then.
    std::atexit([] { cu.MemFree(at_exit); });
    load_driver();
    use_device();
    at_exit = device_block(kMiB);
    on_another_thread([] {
      static CUcontext context = nullptr;
      OK(cu.CtxGetCurrent(&context));
      pthread_key_t key{};
      pthread_key_create(&key, [](void* block) {
        OK(cu.CtxSetCurrent(context));  // The driver's own destructor has cleared it.
        OK(cu.MemFreeAsync(address_of(block), CU_STREAM_PER_THREAD));
      });
      pthread_setspecific(key, pointer_to(async_block(kMiB, CU_STREAM_PER_THREAD)));
    });
  });
  EXPECT_LE(outcome.number("/totals/live_blocks"), on_gpu() ? 1 : 0);
}

// Driver 580 hangs here unless the context's callback thread has been started.
TEST_P(Everywhere, ThreadMayEndWithAFreePendingOnItsOwnStream) {
  run([] {
    for (const bool named_pool : {true, false, true}) {
      on_another_thread([&] {
        CUdeviceptr block = 0;
        OK(named_pool ? cu.MemAllocFromPoolAsync(&block, kMiB, default_pool(), CU_STREAM_PER_THREAD)
                      : cu.MemAllocAsync(&block, kMiB, CU_STREAM_PER_THREAD));
        slow_fill(block, kMiB, 1, CU_STREAM_PER_THREAD);
        OK(cu.MemFreeAsync(block, CU_STREAM_PER_THREAD));
      });
      OK(cu.CtxSynchronize());
      OK(cu.DevicePrimaryCtxReset(0));
      use_device();
    }
  });
}

TEST(Lifetime, CallbackThreadIsStartedOnceInEachContextWhoseAsyncCallsReachTheDriver) {
  NEEDS_SIMULATOR();
  const auto started_by = [](const std::string& setting, uint64_t times, const Body& use) {
    scenario({setting}, [&] {
      for (uint64_t contexts = 1; contexts <= 2; ++contexts) {
        use();
        use();
        REQUIRE_EQ(sim->calls("cuLaunchHostFunc"), contexts * times);
        OK(cu.CtxSynchronize());
        OK(cu.DevicePrimaryCtxReset(0));
        use_device();
      }
    });
  };
  started_by("GPUMEM_USE_POOL=1", 0, [] { use_every_heap(); });
  started_by("GPUMEM_USE_POOL=0", 0, [] { use_every_heap(); });
  started_by("GPUMEM_USE_ASYNC=1", 1, [] { device_block(kMiB); });
  started_by("GPUMEM_USE_ASYNC=1", 1, [] { async_block(kMiB, nullptr); });
  started_by("GPUMEM_MAX_CACHED=1M", 1,
             [] { OK(cu.MemFreeAsync(device_block(4 * kMiB), nullptr)); });
  started_by("GPUMEM_USE_POOL=1", 1, [] {
    CUdeviceptr block = 0;
    OK(cu.MemAllocFromPoolAsync(&block, kMiB, new_pool(kGiB), nullptr));
  });
}

TEST(Lifetime, ChildForkedBeforeCudaStartsUsesItAndReports) {
  const Outcome outcome = bare_scenario({"GPUMEM_REPORT=stderr"}, [] {
    load_driver();
    const auto work = [] {
      use_device();
      use_every_heap();
    };
    require_child_passes(work);
    work();
  });
  EXPECT_EQ(count_reports(outcome.errors), 2);
}

TEST(Lifetime, ChildForkedAfterCudaStartsGetsTheDriversErrorAndNoReport) {
  NEEDS(kCanForkBesideThreads);
  const Outcome outcome = scenario({"GPUMEM_REPORT=stderr", "GPUMEM_IDLE_RELEASE=5ms"}, [] {
    for (int round = 0; round < 5; ++round) {
      // Driver 580 crashes in the exit of a child whose parent's thread has used its own stream.
      use_every_heap(on_gpu() ? CU_STREAM_LEGACY : CU_STREAM_PER_THREAD);
      require_child_passes([] {
        CUdeviceptr block = 0;
        REQUIRE_EQ(cu.MemAlloc(&block, kMiB), CUDA_ERROR_NOT_INITIALIZED);
        REQUIRE_EQ(cu.MemAllocAsync(&block, kMiB, CU_STREAM_PER_THREAD),
                   CUDA_ERROR_NOT_INITIALIZED);
      });
    }
  });
  EXPECT_EQ(count_reports(outcome.errors), 1);
}

TEST(Lifetime, ExecLeavesNoDescriptorBehind) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({}, [] {
    use_every_heap();
    unsetenv("LD_PRELOAD");
    execlp("ls", "ls", "-l", "/proc/self/fd", nullptr);
  });
  const Outcome without = run_shell({"LD_PRELOAD="}, "ls -l /proc/self/fd");
  EXPECT_EQ(std::count(outcome.output.begin(), outcome.output.end(), '\n'),
            std::count(without.output.begin(), without.output.end(), '\n'));
}

TEST_P(Everywhere, ExitWhileOtherThreadsAllocate) {
  const Outcome outcome = run([] {
    static std::atomic<int> started{0};
    static std::atomic<int> rounds{0};
    for (int count = 0; count < 4; ++count) {
      start_thread([] {
        ++started;
        for (CUdeviceptr block = 0;; ++rounds) {  // The driver starts to fail at some point.
          if (cu.MemAlloc(&block, kMiB) == CUDA_SUCCESS) cu.MemFree(block);
          if (cu.MemAllocAsync(&block, 3 * kMiB, CU_STREAM_PER_THREAD) == CUDA_SUCCESS) {
            cu.MemFreeAsync(block, CU_STREAM_PER_THREAD);
          }
        }
      }).detach();
    }
    REQUIRE(eventually([] { return started == 4 && rounds > 100; }));
  });
  EXPECT_GT(outcome.number("/totals/allocations"), 200);
}

TEST(Lifetime, ReportStaysOutOfAFileThatTookStderrsPlace) {
  const Scratch folder;
  scenario({"GPUMEM_REPORT=stderr"}, [&] {
    use_every_heap();
    close(STDERR_FILENO);
    REQUIRE_EQ(open((folder / "data").c_str(), O_WRONLY | O_CREAT, 0600), STDERR_FILENO);
  });
  EXPECT_EQ(contents_of(folder / "data"), "");
}

TEST(Lifetime, UnderComputeSanitizerEveryCallGoesToTheDriver) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({"NV_SANITIZER_INJECTION_PORT_BASE=49152"}, [] {
    use_every_heap();
    use_every_heap();
    REQUIRE(sim->calls("cuMemAlloc_v2") == 2 && sim->calls("cuMemAllocAsync") == 2);
  });
  EXPECT_NE(outcome.errors.find("compute-sanitizer"), std::string::npos);
  EXPECT_EQ(std::count(outcome.errors.begin(), outcome.errors.end(), '\n'), 1);
}

TEST(Lifetime, WhatTheDeviceOrDriverLacksIsRefused) {
  NEEDS_SIMULATOR();
  for (const Environment& environment : {Environment{"GPUMEM_USE_VMM=1", "GPUSIM_TRAITS=no_vmm"},
                                         {"GPUMEM_USE_ASYNC=1", "GPUSIM_TRAITS=no_pools"},
                                         {"GPUMEM_FREE=event", "SCENARIO_DRIVER=old"},
                                         {"GPUMEM_FREE=deferred", "SCENARIO_DRIVER=old"}}) {
    const Outcome outcome = run_forked(environment, [] {
      load_driver();
      use_device();
    });
    EXPECT_EQ(outcome.status, 78);
    EXPECT_NE(outcome.errors.find(environment[0]), std::string::npos) << outcome.errors;
  }
}

}  // namespace
}  // namespace gpumem::test
