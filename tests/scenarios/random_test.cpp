// Seeded random programs, checked for overlap, ordering and exact accounting.
#include <malloc.h>

#include <barrier>
#include <fstream>

#include "tests/scenarios/random_program.h"
#include "tools/analysis/analysis.h"

namespace gpumem::test {
namespace {

using World = RandomProgram::World;

void run_steps(World& world, unsigned seed, int steps) {
  RandomProgram program(world, seed);
  for (int step = 0; step < steps; ++step) program.step();
}

void on_threads(unsigned count, const std::function<void(unsigned)>& body) {
  std::vector<std::jthread> threads;
  for (unsigned index = 0; index < count; ++index) threads.emplace_back(body, index);
}

void run_threads(World& world, unsigned count, unsigned seed, int steps) {
  on_threads(count, [&](unsigned index) { run_steps(world, seed + index, steps); });
}

void finish(World& world) {
  world.require_no_mismatch();
  for (const CUdeviceptr counter : world.mismatches) OK(cu.MemFree(counter));
  std::printf("%lu %lu", world.allocations, world.peak_bytes);
}

void expect_exact_accounts(const Outcome& outcome, bool peak_is_known) {
  if (outcome.status != 0) return;
  size_t end = 0;
  EXPECT_EQ(outcome.number("/totals/allocations"), std::stod(outcome.output, &end));
  EXPECT_EQ(outcome.number("/totals/frees"), outcome.number("/totals/allocations"));
  for (const std::string part : {"/totals", "/pinned"}) {
    EXPECT_EQ(outcome.number(part + "/live_blocks"), 0);
    EXPECT_EQ(outcome.number(part + "/live_bytes"), 0);
  }
  if (peak_is_known) {
    EXPECT_EQ(outcome.number("/totals/peak_live_bytes"), std::stod(outcome.output.substr(end)));
  }
}

TEST_P(Everywhere, RandomCallsOnOneThread) {
  for (unsigned seed = 1; seed <= (on_gpu() ? 1 : 3); ++seed) {
    const Outcome outcome = run([&] {
      World world(1);
      for (unsigned phase = 0; phase < 2; ++phase) {
        run_steps(world, seed * 10 + phase, 1000);
        world.reset_device(0);
      }
      finish(world);
    });
    expect_exact_accounts(outcome, true);
    if (outcome.status == 0) {
      EXPECT_LE(outcome.number("/devices/0/held_bytes") + outcome.number("/pinned/held_bytes"),
                32 * kMiB);
    }
  }
}

// A wait for the context hides a block that is reused too early. So can another kind's fences.
TEST_P(Everywhere, RandomCallsWhoseFreesNeverWait) {
  NEEDS_SIMULATOR();
  for (const unsigned async_share : {0, 3, 17}) {
    const Outcome outcome = run([&] {
      World world(1);
      world.frees_wait = false;
      world.async_share = async_share;
      run_steps(world, async_share, 600);
      finish(world);
    });
    expect_exact_accounts(outcome, true);
  }
}

TEST_P(Everywhere, RandomCallsThatRelyOnTheLegacyStreamsOrder) {
  for (const unsigned threads : {1, 3}) {
    const Outcome outcome = run([&] {
      World world(1);
      world.frees_wait = false;
      world.uses_legacy_stream = true;
      world.async_share = 17;
      run_threads(world, threads, 400, 1500 / threads);
      finish(world);
    });
    expect_exact_accounts(outcome, threads == 1);
  }
}

TEST_P(Everywhere, RandomCallsOnSeveralThreadsAndDevices) {
  for (const int devices : {1, 2}) {
    if (on_gpu() && devices > 1) continue;
    const Outcome outcome = run(
        [&] {
          World world(devices);
          run_threads(world, 4, 100, 400);
          world.reset_device(0);
          run_threads(world, 4, 200, 400);
          finish(world);
        },
        {"GPUSIM_DEVICES=2", is("NoPool") ? "GPUMEM_IDLE_RELEASE=" : "GPUMEM_IDLE_RELEASE=5ms"});
    expect_exact_accounts(outcome, false);
  }
}

TEST_P(Everywhere, TraceOfRandomCallsOnSeveralThreadsAgreesWithTheReport) {
  const Scratch folder;
  const Outcome outcome = run(
      [] {
        World world(1);
        run_threads(world, 4, 300, 400);
        world.reset_device(0);
        finish(world);
      },
      {"GPUMEM_TRACE=" + folder / "trace"});
  expect_exact_accounts(outcome, false);
  std::ifstream file(folder / "trace");
  const Report traced = analyse(*read_trace(file));
  // In some orders of the threads' calls, live memory rises like a leak. No other note is allowed.
  for (const std::string& note : traced.notes)
    EXPECT_EQ(note, "Live memory kept growing. GPUMEM_BACKTRACE=1 would name the likely leaks.");
  EXPECT_EQ(traced.totals().allocations + outcome.number("/devices/0/calls/malloc_captured"),
            outcome.number("/totals/allocations"));
  EXPECT_EQ(traced.totals().peak_live_bytes, outcome.number("/totals/peak_live_bytes"));
  EXPECT_EQ(traced.totals().live_blocks + traced.pinned.live_blocks, 0);
}

TEST_P(Everywhere, RandomCallsOnACardThatIsTooSmall) {
  NEEDS(!on_gpu() && !is("NoPool"));
  const Outcome outcome = run(
      [] {
        World world(1);
        world.calls_may_fail = true;
        run_steps(world, 7, 1500);
        finish(world);
      },
      {"GPUSIM_MEMORY=" + std::to_string(96 * kMiB), "GPUMEM_MAX_CACHED=100%"});
  expect_exact_accounts(outcome, true);
}

// One process for each configuration and error: the same short program runs again and again, and
// each time one call later fails, until the program ends before the failure is due.
TEST_P(Everywhere, FailureAtEachDriverCallInTurn) {
  NEEDS_SIMULATOR();
  for (const CUresult error : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_OPERATING_SYSTEM}) {
    const Outcome outcome = run([&] {
      World world(1);
      world.calls_may_fail = true;
      uint64_t nth = 0;
      do {
        world.reset_device(0);
        sim->fail(nullptr, ++nth, error);
        run_steps(world, 3, 60);
      } while (!sim->failure_is_pending());
      sim->fail(nullptr, 0, CUDA_SUCCESS);
      REQUIRE(nth > 30);
      finish(world);
    });
    expect_exact_accounts(outcome, true);
  }
}

// Runs only when asked: SOAK_SECONDS=180. It prints the host's heap and the peak of events.
TEST(Soak, SixteenThreadsMixEveryCallInFlatHostMemory) {
  const char* seconds = std::getenv("SOAK_SECONDS");
  NEEDS(seconds != nullptr);
  const Outcome outcome = scenario({"GPUSIM_MEMORY=" + std::to_string(16 * kGiB)}, [&] {
    constexpr unsigned kThreads = 16;
    alarm(0);
    World world(1);
    std::vector<size_t> heap;
    const auto start = std::chrono::steady_clock::now();
    std::barrier round_end(kThreads, [&]() noexcept {
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      if (elapsed.count() * 6 < std::atof(seconds) * static_cast<double>(heap.size() + 1)) return;
      const auto usage = mallinfo2();
      heap.push_back(usage.uordblks + usage.hblkhd);
      std::fprintf(stderr, "%4.0f s: %lu allocations, host heap %zu KiB\n", elapsed.count(),
                   world.allocations, heap.back() / kKiB);
    });
    on_threads(kThreads, [&](unsigned index) {
      for (unsigned seed = index; heap.size() < 6; seed += kThreads) {
        run_steps(world, seed, 500);
        round_end.arrive_and_wait();
      }
    });
    finish(world);
    // The simulated driver keeps every event, to catch its use after it is destroyed.
    if (on_gpu() && heap[5] >= heap[2] + heap[2] / 20) std::fputs("the heap grew\n", stderr);
  });
  expect_exact_accounts(outcome, false);
  std::printf("%sevents: %.0f\n", outcome.errors.c_str(),
              outcome.number("/devices/0/driver/events"));
  EXPECT_LT(outcome.number("/devices/0/driver/events"), 2000);
  EXPECT_EQ(outcome.errors.find("the heap grew"), std::string::npos);
}

}  // namespace
}  // namespace gpumem::test
