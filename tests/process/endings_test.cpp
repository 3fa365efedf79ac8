// The report and the trace say the truth however a process ends, or say what they lack.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <map>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

const std::array<std::string, 2> kLaunchers{
    "ulimit -c 0; export GPUMEM_REPORT=r.json GPUMEM_TRACE=t GPUMEM_BACKTRACE=1; "
    "LD_PRELOAD=$BUILD/libgpumem.so ",
    "ulimit -c 0; gpumem run --report r.json --trace t --backtrace -- "};

std::string service_line(const std::string& comment) {
  return place_of("programs/service.cpp", comment);
}

TEST(Endings, EachLeavesAReportAndATraceThatSayWhatHappened) {
  const std::map<std::string, std::string> states{
      {"return", "and exited"},       {"exit", "and exited"},
      {"_exit", "and exited"},        {"quick_exit", "and exited"},
      {"exec", "replaced by exec"},   {"abort", "killed or crashed"},
      {"crash", "killed or crashed"}, {"term", "killed or crashed"},
      {"kill", "killed or crashed"},  {"failed_exec", "killed or crashed"}};
  for (const std::string& launcher : kLaunchers) {
    for (const auto& [ending, state] : states) {
      SCOPED_TRACE(launcher + ending);
      const std::string text =
          run_as_user(fmt::format("{}service {}; ls | xargs; gpumem report r.json; echo TRACE; "
                                  "gpumem report t; gpumem replay --simulate t",
                                  launcher, ending))
              .output;
      EXPECT_TRUE(text.starts_with("r.json t\n")) << text;
      for (const std::string& part :
           {text.substr(0, text.find("TRACE")), text.substr(text.find("TRACE"))}) {
        EXPECT_HAS(part, "10 allocations");
        EXPECT_HAS(part, state);
        EXPECT_HAS(first_row_after("at the peak", part), service_line("WEIGHTS"));
      }
      EXPECT_EQ(has(text, "It fits"), !has(state, "killed"));
      EXPECT_FALSE(has(state, "killed") && has(text, "at exit"));
    }
  }
}

TEST(Endings, ReportNeverKeepsAProcessAliveOrChangesItsStatus) {
  const auto status_of = [](const std::string& how) {
    return run_as_user("mkfifo unread; LD_PRELOAD=$BUILD/libgpumem.so timeout -s KILL 20 service " +
                       how + " 2<>unread")
        .status;
  };
  EXPECT_EQ(status_of("stuck"), 4);
  EXPECT_EQ(status_of("stuck_at_exit"), 0);
  EXPECT_EQ(status_of("stuck_terminal"), 0);
  EXPECT_EQ(status_of("no_descriptor"), 0);
  EXPECT_EQ(status_of("background"), 0);
  EXPECT_EQ(status_of("stuck_at_failure"), 0);
  EXPECT_EQ(status_of("small_stack"), 1);
  EXPECT_EQ(status_of("watchdog 0"), 124);
  EXPECT_EQ(status_of("watchdog 1"), 124);
  for (int run = 0; run < 10; ++run) ASSERT_EQ(status_of("exit_from_malloc"), 3);
}

TEST(Endings, ProgramThatIsNotOnThePathGetsNoReport) {
  EXPECT_FALSE(has(run_as_user("gpumem run -- service missing").errors, "exec"));
}

TEST(Endings, FailedAllocationIsSavedBeforeTheProgramSeesIt) {
  for (const std::string& launcher : kLaunchers) {
    for (const char* file : {"r.json", "t"}) {
      const std::string text =
          run_as_user(launcher + "service run_out; gpumem report " + file).output;
      EXPECT_HAS(text, "last failure: cudaMalloc of 3.91 GiB on device 0, after ");
      EXPECT_HAS(text, "with 100 MiB live, at run_out() (" + service_line("TOO MUCH"));
      EXPECT_HAS(first_row_after("at that failure", text), service_line("WEIGHTS"));
    }
    EXPECT_HAS(run_as_user(launcher + "service run_out; gpumem replay --simulate t").output,
               "It does not fit");
  }
  const std::string errors =
      run_as_user("ulimit -c 0; RANK=3 gpumem run -- service run_out").errors;
  EXPECT_HAS(errors, "  in service (rank 3, pid ");
  EXPECT_HAS(errors, "100 MiB live at end; 1 failure; killed or crashed\n");
}

TEST(Endings, ForkedWorkersThatEndWithoutExitHandlersLoseNothing) {
  for (const std::string& launcher : kLaunchers) {
    for (const char* files : {"r*.json", "t*"})
      EXPECT_HAS(run_as_user(launcher + "service workers; gpumem report " + files).output,
                 " 80 allocations");
  }
}

TEST(Endings, RunningServiceSaysSoAndItsStateOutlastsAKilledRun) {
  const std::string text = run_as_user(
                               "mkfifo pipe; mkdir tmp; TMPDIR=$PWD/tmp gpumem run --report r.txt "
                               "-- service wait >pipe & read <pipe; "
                               "kill -9 $!; wait; cat r.txt; echo \"left: $(ls -A tmp)\"")
                               .output;
  EXPECT_HAS(text, "of 10 allocations");
  EXPECT_HAS(text, "was still running when this was written");
  EXPECT_FALSE(has(text, "at exit"));
  EXPECT_TRUE(text.ends_with("left: \n"));
}

TEST(Endings, EachGenerationOfAProgramThatExecutesItselfIsKept) {
  for (const std::string& launcher : kLaunchers) {
    const Outcome outcome = run_as_user(
        launcher + "service again 3; ls | wc -l; gpumem report *.json; gpumem report t*");
    EXPECT_TRUE(outcome.output.starts_with("6\n")) << outcome.output;
    EXPECT_HAS(outcome.output, "of 30 allocations");
    EXPECT_HAS(outcome.output, "gpumem: 30 allocations");
  }
}

TEST(Endings, ProgramThatDropsItsPrivilegesHasOneTrueReport) {
  if (geteuid() != 0) GTEST_SKIP() << "needs root";
  const std::string errors = run_as_user("gpumem run -- service drop").errors;
  EXPECT_HAS(errors, "of 11 allocations");
  EXPECT_EQ(errors.find("gpumem: "), errors.rfind("gpumem: "));
  const Outcome in_file = run_as_user("chmod 755 .; gpumem run --report r -- service drop; cat r*");
  EXPECT_EQ(in_file.errors, "");
  EXPECT_HAS(in_file.output, "of 11 allocations");
  EXPECT_EQ(in_file.output.find("gpumem: "), in_file.output.rfind("gpumem: "));
}

// Each request takes over 20 bytes, so this is more than 100 times the trace's size.
TEST(Service, SlowLeakIsNamedFromARollingTraceOfBoundedSize) {
  const std::string text =
      run_as_user(
          "gpumem run --backtrace --trace t --trace-roll --trace-max 32K --report off -- service "
          "serve 170000; "
          "ls | xargs; (($(wc -c <t) <= 32768)) && gpumem report t && gpumem replay --simulate t")
          .output;
  EXPECT_TRUE(text.starts_with("t\n")) << text;
  EXPECT_HAS(text, "This trace rolls.");
  EXPECT_HAS(text, "208 blocks still live");
  EXPECT_HAS(first_row_after("likely leaks", text), "85.0 KiB");
  EXPECT_HAS(first_row_after("likely leaks", text), service_line("SLOW LEAK"));
  EXPECT_HAS(first_row_after(first_row_after("likely leaks", text), text), "call sites by");
  EXPECT_FALSE(has(text, "It fits"));
}

TEST(Service, IntervalReportsRankSitesByGrowth) {
  const std::string errors =
      run_as_user("gpumem run --backtrace --report-interval 50ms -- service steady").errors;
  EXPECT_HAS(first_row_after("by growth", errors.substr(errors.rfind("gpumem: "))),
             service_line("STEADY"));
}

}  // namespace
}  // namespace gpumem::test
