// However a library is loaded and finds the driver, it shares the program's allocator. Where gpumem
// cannot arrange that, it says so and stops pooling.
#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

// `command` starts with the name of a test program. $P is their folder.
Outcome run_program(const std::string& command, const std::string& second_preload = "") {
  return run_shell(
      {"LD_LIBRARY_PATH=" + built("sim"), "P=" + built("tests/programs"), "GMON_OUT_PREFIX=gmon"},
      "cd $(mktemp -d); trap 'rm -r $PWD' EXIT; LD_PRELOAD=\"$BUILD/libgpumem.so " +
          second_preload + "\" $P/" + command);
}

// The loop's 200 pairs, the program's block and the constructor's.
void expect_one_allocator(const Outcome& outcome) {
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_EQ(outcome.errors, "");
  EXPECT_EQ(outcome.number("/totals/allocations"), 202);
  EXPECT_EQ(outcome.number("/totals/frees"), 202);
  EXPECT_GE(outcome.number("/totals/hits"), 198);
}

void expect_no_pooling(const Outcome& outcome, const std::string& why) {
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_HAS(outcome.errors, why);
  EXPECT_EQ(outcome.errors.find(why), outcome.errors.rfind(why));
  EXPECT_EQ(outcome.number("/totals/hits"), 0);
}

TEST(Loading, APluginSharesTheProgramsAllocator) {
  for (const char* plugin :
       {"linked", "sealed", "table", "cudart", "dlvsym", "next", "needs", "opens"}) {
    for (const char* words : {"", "deep", "deep now", "deep late", "deep now late"}) {
      const std::string command =
          std::string("plugin_host $P/libplugin_") + plugin + ".so " + words;
      SCOPED_TRACE(command);
      expect_one_allocator(run_program(command));
    }
  }
}

TEST(Loading, AnotherPreloadStillGetsWhatGpumemPassesOn) {
  const Outcome linked = run_program("linked", "$P/libdlsym_preload.so");
  EXPECT_EQ(linked.output, "wrapped\n");
  for (const char* plugin : {"linked", "sealed", "cudart"}) {
    const std::string command = std::string("plugin_host $P/libplugin_") + plugin + ".so deep";
    SCOPED_TRACE(command);
    const Outcome wrapped = run_program(command, "$P/libdlsym_preload.so");
    expect_one_allocator(wrapped);
    EXPECT_EQ(wrapped.output, "wrapped\n");
    const Outcome global = run_program(command, "$P/libsecond_preload.so libcuda.so.1");
    expect_one_allocator(global);
    EXPECT_EQ(global.output, "wrapped\n");
  }
}

// In such a program gpumem is not told when the driver is loaded.
TEST(Loading, AProgramBuiltForGprofIsPooledUnlessAPluginCameFirst) {
  for (const std::string plugin : {"linked", "cudart"}) {
    const std::string command = "profiled_host $P/libplugin_" + plugin + ".so";
    SCOPED_TRACE(command);
    expect_one_allocator(run_program(command));
    expect_one_allocator(run_program(command + " deep late"));
    expect_no_pooling(run_program(command + " deep"), "before gpumem saw it loaded");
  }
}

TEST(Loading, WaysAroundGpumemStopThePooling) {
  const std::string command = "plugin_host $P/libplugin_linked.so deep ";
  expect_no_pooling(run_program(command + "sealed"), "did not let gpumem redirect");
  expect_no_pooling(run_program(command + "namespace"), "dlmopen");
  expect_no_pooling(run_program(command + "namespace late"), "dlmopen");
  expect_no_pooling(run_program("linked", "libcuda.so.1 $BUILD/sim-old/libcuda.so.1"),
                    "a second copy of the driver");
}

TEST(Loading, CallingAnUnknownFunctionStopsThePooling) {
  for (const std::string how : {"linked", "dlsym", "version"}) {
    for (const char* when : {" before", " after"}) {
      SCOPED_TRACE(how + when);
      expect_no_pooling(run_program("unknown_function " + how + when),
                        how == "version" ? "cuMemAlloc" : "cuFutureFunction");
    }
  }
}

TEST(Loading, LookingUpAnUnknownFunctionIsNotAUse) {
  const Outcome outcome = run_program("unknown_function dlsym never");
  EXPECT_EQ(outcome.errors, "");
  EXPECT_EQ(outcome.number("/totals/hits"), 198);
}

TEST(Loading, HooksLeaveTheLoaderAlone) {
  for (const char* command :
       {"loader_state dlerror", "loader_state lock $P/libin_constructor.so"}) {
    const Outcome outcome = run_program(command);
    ASSERT_EQ(outcome.status, 0) << command << outcome.errors;
    EXPECT_EQ(outcome.number("/totals/hits"), 198);
  }
  const Outcome wrapped =
      run_program("loader_state lock $P/libin_constructor.so", "$P/libdlsym_preload.so");
  EXPECT_EQ(wrapped.status, 0) << wrapped.errors;
}

TEST(Loading, UcxHearsOfEachAllocationAndFreeOnce) {
  const std::string ucx = built("ucx/libucx/lib");
  if (!std::filesystem::exists(ucx))
    GTEST_SKIP() << "needs UCX, which scripts/setup installs in CI";
  for (const std::string modes : {"bistro", "reloc", "bistro,reloc"}) {
    const Outcome outcome = run_shell(
        {"LD_LIBRARY_PATH=" + built("sim") + ":" + ucx, "UCX_MEM_CUDA_HOOK_MODE=" + modes},
        "LD_PRELOAD=$BUILD/libgpumem.so $BUILD/tests/programs/with_ucx " + ucx);
    ASSERT_EQ(outcome.status, 0) << modes << outcome.output << outcome.errors;
    EXPECT_GE(outcome.number("/totals/hits"), 297) << modes;
  }
}

}  // namespace
}  // namespace gpumem::test
