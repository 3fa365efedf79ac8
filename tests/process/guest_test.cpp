// The library as a guest: what it exports and needs, how it is reached, and whom it leaves alone.
#include <gtest/gtest.h>
#include <unistd.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

std::string library() { return built("libgpumem.so"); }

Outcome preloaded(const std::string& command, Environment more = {}) {
  more.push_back("LD_LIBRARY_PATH=" + built("sim"));
  return run_shell(more, "export LD_PRELOAD=${PRELOAD:-" + library() + "}; " + command);
}

TEST(Guest, ExportsOnlyItsHooksAndHeaderAndNeedsOnlyGlibc) {
  EXPECT_EQ(
      run_shell({},
                "LC_ALL=C nm -D --defined-only $BUILD/libgpumem.so | grep -v ' T cu[A-Z]' | "
                "cut -d' ' -f3 | xargs")
          .output,
      "_Exit _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE "
      "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE __gmon_start__ _exit dlmopen dlsym "
      "execl execle execlp execv execve execveat execvp execvpe fexecve gpumem_check_invariants "
      "gpumem_cupy_method gpumem_mark gpumem_stats_json gpumem_trim\n");
  EXPECT_EQ(run_shell({},
                      "objdump -p $BUILD/libgpumem.so | grep NEEDED | grep -vcE "
                      "'lib(c|m|dl|pthread)\\.so|ld-linux'")
                .output,
            "0\n");
}

TEST(Guest, EveryWayOfReachingTheDriverIsPooled) {
  for (const char* command :
       {"$BUILD/tests/programs/linked", "$BUILD/tests/programs/linked_per_thread",
        "$BUILD/tests/programs/looked_up",
        "LD_PRELOAD=$LD_PRELOAD:$BUILD/tests/programs/libearly.so exec /bin/true"}) {
    const Outcome outcome = preloaded(command);
    ASSERT_EQ(outcome.status, 0) << command << outcome.errors;
    EXPECT_EQ(outcome.number("/totals/hits"), 198) << command;
  }
}

TEST(Guest, ProcessThatNeverUsesCudaIsLeftAloneEvenWithBadSettings) {
  const Outcome outcome = preloaded(
      "bash -c 'ls /proc/$$/task | wc -l'; python3 -c 'import ctypes, json; "
      "print(ctypes.CDLL(None).abs(-3))'",
      {"GPUMEM_USE_POOL=maybe", "GPUMEM_TYPO=1"});
  EXPECT_EQ(outcome.output, "1\n3\n");
  EXPECT_EQ(outcome.errors + outcome.report, "");
}

TEST(Guest, DriverSymbolsAreNotFoundWhereTheDriverIsNot) {
  const Outcome outcome = preloaded(R"py(python3 -c '
from ctypes import *
print(hasattr(CDLL(None), "cuInit"), hasattr(CDLL("libm.so.6"), "cuInit"))
CDLL("libcuda.so.1")
print(hasattr(CDLL(None), "cuInit"))
CDLL("libcuda.so.1", RTLD_GLOBAL)
print(hasattr(CDLL(None), "cuInit"))')py");
  EXPECT_EQ(outcome.output, "False False\nFalse\nTrue\n") << outcome.errors;
}

TEST(Guest, SecondPreloadWorksInEitherOrder) {
  const std::string second = built("tests/programs/libsecond_preload.so");
  for (const bool gpumem_first : {true, false}) {
    const Environment order{"PRELOAD=" +
                            (gpumem_first ? library() + ":" + second : second + ":" + library())};
    EXPECT_EQ(preloaded("id -ru", order).output, std::to_string(getuid() + 4242) + "\n");
    const Outcome linked = preloaded("$BUILD/tests/programs/linked | wc -l", order);
    EXPECT_EQ(linked.output, gpumem_first ? "1\n" : "100\n");
    EXPECT_EQ(linked.number("/totals/hits"), 198);
    EXPECT_EQ(preloaded("$BUILD/tests/programs/looked_up && echo done", order).output, "done\n");
  }
}

TEST(Guest, BadSettingsStopTheProgramAtItsFirstUseOfCuda) {
  const Outcome outcome =
      preloaded("$BUILD/tests/programs/linked", {"GPUMEM_USE_ASYNC=1", "GPUMEM_USE_VMM=1"});
  EXPECT_EQ(outcome.status, 78);
  EXPECT_TRUE(
      outcome.errors.starts_with("gpumem: GPUMEM_USE_ASYNC=1 contradicts GPUMEM_USE_VMM=1"));
  EXPECT_EQ(outcome.report, "");
}

TEST(Guest, NoDeviceMeansNoReport) {
  const Outcome outcome = preloaded("$BUILD/tests/programs/linked", {"GPUSIM_DEVICES=0"});
  EXPECT_NE(outcome.errors.find("is 100, not 0"), std::string::npos);
  EXPECT_EQ(outcome.report, "");
}

TEST(Guest, ReportThatCannotBeWrittenGoesToStderr) {
  for (const std::string path : {"/no/such/folder/report.txt", "/dev/full", "/tmp"}) {
    const Outcome outcome = preloaded("$BUILD/tests/programs/linked", {"GPUMEM_REPORT=" + path});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_NE(outcome.errors.find("cannot write the report to " + path), std::string::npos);
    EXPECT_NE(outcome.errors.find("99.0% of 200 allocations"), std::string::npos);
  }
}

TEST(Guest, ClosedOrBrokenStderrDoesNotChangeTheExitStatus) {
  for (const char* command : {"$BUILD/tests/programs/linked 2>&-",
                              "exec 3> >(true); wait $!; $BUILD/tests/programs/linked 2>&3",
                              "ulimit -f 0; $BUILD/tests/programs/linked"}) {
    EXPECT_EQ(preloaded(command, {"GPUMEM_REPORT=stderr"}).status, 0) << command;
  }
}

TEST(Guest, WithoutAPoolTheReportEstimatesWhatOneWouldSave) {
  const Outcome outcome =
      preloaded("$BUILD/tests/programs/linked", {"GPUMEM_USE_POOL=0", "GPUMEM_REPORT=stderr"});
  EXPECT_NE(outcome.errors.find("estimate  a pool would serve 99.5%"), std::string::npos)
      << outcome.errors;
}

}  // namespace
}  // namespace gpumem::test
