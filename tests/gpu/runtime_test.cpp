// Runs programs that use real cudart and real libraries, under gpumem, on a GPU.
#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

Outcome run(const std::string& command, const Environment& environment = {}) {
  Outcome outcome = run_shell(environment, "cd $BUILD/tests && ../gpumem run -- " + command);
  EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.output << outcome.errors;
  return outcome;
}

TEST(Runtime, EachWayOfBuildingIsPooled) {
  for (const char* command :
       {"./runtime_static loop", "./runtime_shared loop", "./runtime_per_thread loop",
        "programs/linked", "programs/looked_up"}) {
    const Outcome outcome = run(command);
    EXPECT_GE(outcome.number("/totals/allocations"), 200) << command;
    EXPECT_GT(outcome.number("/totals/hit_rate"), 0.98) << command;
  }
}

TEST(Runtime, PlainCudaPassesTheSameCases) {
  for (const std::string command :
       {"runtime_static loop", "runtime_shared loop", "runtime_per_thread loop",
        "runtime_per_thread managed_variable", "runtime_static freed_memory_serves_other_uses",
        "runtime_static idle_memory_goes_back"}) {
    const Outcome outcome = run_shell({}, "$BUILD/tests/" + command);
    EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.errors;
  }
}

TEST(Runtime, FreeWaitsBeforeAManagedVariableIsRead) {
  run("./runtime_per_thread managed_variable");
}

TEST(Runtime, FreedMemoryServesOtherUsesAndLeavesNoError) {
  EXPECT_GE(run("./runtime_static freed_memory_serves_other_uses", {"GPUMEM_MAX_CACHED=100%"})
                .number("/devices/0/rescued"),
            2);
}

TEST(Runtime, IdleMemoryGoesBackFromEveryBackend) {
  for (const char* backend : {"GPUMEM_USE_POOL=1", "GPUMEM_USE_VMM=1", "GPUMEM_USE_ASYNC=1"}) {
    const Outcome outcome = run("./runtime_static idle_memory_goes_back",
                                {backend, "GPUMEM_IDLE_RELEASE=100ms", "GPUMEM_USE_PINNED_POOL=1"});
    EXPECT_GE(outcome.number("/devices/0/driver/releases"), 1) << backend;
    EXPECT_EQ(outcome.number("/devices/0/held_bytes"), 0) << backend;
    EXPECT_EQ(outcome.number("/pinned/driver/releases"), 1) << backend;
  }
}

TEST(Runtime, CallSitesSkipCudartAndThrust) {
  const std::string text = run("./leaky", {"GPUMEM_BACKTRACE=1", "GPUMEM_REPORT=stderr"}).errors;
  EXPECT_HAS(text, "3.00 MiB  main (" + place_of("gpu/leaky.cu", "LEAK"));
  EXPECT_HAS(text, "300  main (" + place_of("gpu/leaky.cu", "HOT"));
}

TEST(Runtime, ReplayReproducesTheCountAndThePeak) {
  const Scratch folder;
  const Outcome original = run("programs/planted", {"GPUMEM_TRACE=" + folder / "t"});
  const Outcome replay = run("../gpumem replay --play-here " + folder / "t");
  for (const char* field : {"/totals/allocations", "/totals/peak_live_bytes"})
    EXPECT_EQ(replay.number(field), original.number(field));
  EXPECT_HAS(run_shell({}, "$BUILD/gpumem replay " + folder / "t").output, "Best by time");
}

TEST(Runtime, DoctorAndTheHeaderWork) {
  EXPECT_HAS(run_shell({}, "$BUILD/gpumem doctor").output, "passed: gpumem saw 10 of 10");
  EXPECT_HAS(run("programs/with_header").output, "trimmed 4194304, then 0");
}

TEST(Runtime, ComputeSanitizerStillSeesAnOverrun) {
  if (run_shell({}, "command -v compute-sanitizer").status != 0)
    GTEST_SKIP() << "no compute-sanitizer";
  const Outcome outcome = run("compute-sanitizer ./runtime_static overrun");
  EXPECT_NE(outcome.output.find("Invalid __global__ write"), std::string::npos) << outcome.output;
  EXPECT_NE((outcome.output + outcome.errors).find("gpumem: running under compute-sanitizer"),
            std::string::npos);
}

}  // namespace
}  // namespace gpumem::test
