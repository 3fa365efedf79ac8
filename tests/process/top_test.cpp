// gpumem top, on programs that are still running.
#include <gtest/gtest.h>

#include <regex>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

// Runs `command` while $! is waiting, with all its calls made.
Outcome beside_a_program(const std::string& settings, const std::string& command) {
  return run_as_user("mkfifo pipe; " + settings +
                     " LD_PRELOAD=$BUILD/libgpumem.so planted forever >pipe & "
                     "read <pipe; " +
                     command + "; status=$?; kill -9 $!; exit $status");
}

TEST(Top, ShowsAProcessWithItsLargestSitesWhateverItsBackend) {
  for (const std::string pooling : {"GPUMEM_USE_POOL=1", "GPUMEM_USE_POOL=0"}) {
    const Outcome outcome =
        beside_a_program(pooling + " GPUMEM_BACKTRACE=1", "gpumem top $! --interval 10ms");
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    const std::regex row(
        R"(planted +0 +3\.00 MiB +[0-9.]+ (Mi)?B +67\.0 MiB +0 +0\n +3\.00 MiB  .*planted)");
    EXPECT_TRUE(std::regex_search(outcome.output, row)) << outcome.output;
    EXPECT_HAS(outcome.output, place_of("programs/planted.cpp", "LEAK"));
  }
}

TEST(Top, SavesTheReportOfARunningProcess) {
  const Outcome outcome = beside_a_program("GPUMEM_REPORT=off",
                                           "gpumem top $! --save r.json && gpumem top $! --save "
                                           "r.txt && gpumem report r.json >&2 && cat r.txt");
  for (const std::string& text : {outcome.output, outcome.errors}) {
    EXPECT_HAS(text, "of 1,002 allocations");
    EXPECT_HAS(text, "still running");
  }
}

TEST(Top, SaysWhyItCannotSave) {
  EXPECT_HAS(beside_a_program("", "kill -STOP $!; gpumem top $! --save r").errors,
             "does not answer");
  EXPECT_HAS(beside_a_program("", "gpumem top $! --save no/r").errors, "cannot write no/r");
  EXPECT_EQ(run_as_user("gpumem top --save r").status, 2);
  EXPECT_EQ(run_as_user("gpumem top --interval soon").status, 2);
  EXPECT_HAS(run_as_user("gpumem top $$ --interval 1ms").output, "None of your processes");
}

}  // namespace
}  // namespace gpumem::test
