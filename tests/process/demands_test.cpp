// What a program may do with its threads, descriptors and loader without gpumem, it may do with it.
#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

Outcome run_demand(const std::string& demand, const Environment& settings) {
  return run_as_user("LD_PRELOAD=$BUILD/libgpumem.so demanding " + demand, settings);
}

// Runs it on the driver alone, then under gpumem without and with recording. Returns what the last
// run printed.
std::string expect_met(const std::string& demand) {
  const Outcome plain = run_as_user("demanding " + demand);
  EXPECT_EQ(plain.status, 0) << plain.errors;
  Outcome outcome;
  for (const Environment& settings : {Environment{}, Environment{"GPUMEM_TRACE=trace"},
                                      Environment{"GPUMEM_TRACE=trace", "GPUMEM_BACKTRACE=1"}}) {
    outcome = run_demand(demand, settings);
    EXPECT_EQ(outcome.status, 0) << testing::PrintToString(settings) << outcome.errors;
    EXPECT_HAS(outcome.errors, "from the pool");
  }
  return outcome.errors;
}

void expect_met_with_names(const std::string& demand) {
  const std::string text = expect_met(demand);
  const std::string holder =
      "get_into_trouble() (" + place_of("programs/demanding.cpp", "HOLDER") + ")";
  EXPECT_HAS(text, "largest holders:\n    1.00 MiB  " + holder);
  EXPECT_HAS(text, "allocated  " + holder);
}

TEST(Demands, NoCallIsACancellationPoint) { expect_met_with_names("cancel_pending"); }
TEST(Demands, ExitIsNotACancellationPoint) { expect_met("exit_with_cancel_pending"); }
TEST(Demands, SmallestStackIsEnough) { expect_met_with_names("small_stack"); }
TEST(Demands, ErrnoAndDlerrorAreLeftAlone) { expect_met_with_names("errno_and_dlerror"); }
TEST(Demands, LoadersLocksAreNotNeeded) { expect_met_with_names("worker_under_loader_lock"); }
TEST(Demands, ReusedDescriptorsAreLeftAlone) { expect_met_with_names("reuse_descriptors"); }
TEST(Demands, ClosedStdoutStaysClosed) { expect_met("print_to_closed_stdout"); }
TEST(Demands, BlockedSignalAndLargeHeapKeepTheReport) { expect_met("exit_with_signal_blocked"); }

TEST(Demands, ForkedWorkerDoesNotKeepTheFoldersLock) {
  for (const char* demand : {"fork_during_report", "clone_during_report"}) {
    const Outcome outcome =
        run_demand(demand, {"GPUMEM_REPORT=report", "GPUMEM_REPORT_INTERVAL=20ms"});
    EXPECT_EQ(outcome.status, 0) << demand << outcome.errors;
  }
}

}  // namespace
}  // namespace gpumem::test
