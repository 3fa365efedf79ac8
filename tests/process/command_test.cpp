// gpumem run, config and compare.
#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

Outcome gpumem(const std::string& arguments, Environment more = {}) {
  more.push_back("LD_LIBRARY_PATH=" + built("sim"));
  return run_shell(more, "$BUILD/gpumem " + arguments);
}

TEST(Run, PreloadsTheLibraryAndFlagsOutrankVariables) {
  const Outcome outcome =
      gpumem("run --use-vmm --free=sync -- $BUILD/tests/programs/linked", {"GPUMEM_FREE=event"});
  EXPECT_EQ(outcome.text("/backend"), "arena");
  EXPECT_EQ(outcome.frees_for("sync_requested"), 100);
}

TEST(Run, PassesArgumentsUntouched) {
  EXPECT_EQ(gpumem("run -- printf '<%s>' --help '' -- '[a,b]' 'x y'").output,
            "<--help><><--><[a,b]><x y>");
  EXPECT_EQ(gpumem("run printf '<%s>' --free a -- b").output, "<--free><a><--><b>");
}

TEST(Run, KeepsOtherPreloadsAndAddsItselfOnce) {
  EXPECT_EQ(
      gpumem("run -- $BUILD/gpumem run -- printenv LD_PRELOAD", {"LD_PRELOAD=libm.so.6"}).output,
      "libm.so.6:" + built("libgpumem.so") + "\n");
}

TEST(Run, PassesOnTheExitStatusAndSignals) {
  EXPECT_EQ(gpumem("run -- sh -c 'exit 42'").status, 42);
  EXPECT_EQ(gpumem("run -- sh -c 'kill -TERM $$'").status, 128 + 15);
  const Outcome trapped = run_shell({}, R"(
      coproc { exec $BUILD/gpumem run -- sh -c 'trap "exit 7" USR1; echo; while :; do sleep 0.01; done'; }
      pid=$COPROC_PID; read -u ${COPROC[0]}; kill -USR1 $pid; wait $pid)");
  EXPECT_EQ(trapped.status, 7);
}

TEST(Run, WorksFromAFolderWithASpace) {
  const Scratch folder;
  const Outcome outcome = run_shell(
      {"LD_LIBRARY_PATH=" + built("sim"), "D=" + folder / "my tools"},
      R"(mkdir "$D" && cp $BUILD/gpumem $BUILD/libgpumem.so "$D" && "$D/gpumem" run -- $BUILD/tests/programs/linked)");
  EXPECT_EQ(outcome.number("/totals/hits"), 198) << outcome.errors;
}

TEST(Run, NamesWhatIsWrong) {
  const std::vector<std::tuple<const char*, int, const char*>> cases{
      {"run", 2, "no program given"},
      {"run --fre sync -- true", 2, "--fre is not a flag"},
      {"run -- /no/such/program", 127, "/no/such/program: No such file"},
      {"run -- /etc/passwd", 126, "Permission denied"},
      {"run --limit lots -- true", 78, "GPUMEM_LIMIT=lots"},
      {"", 2, "config"}};
  for (const auto& [arguments, status, message] : cases) {
    const Outcome outcome = gpumem(arguments);
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_TRUE(has(outcome.errors, message)) << outcome.errors;
  }
}

TEST(Config, PrintsCanonicalValuesAndWarnings) {
  const Outcome outcome = gpumem("config", {"GPUMEM_MAX_CACHED= 1.5g\r", "GPUMEM_FRE=sync"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(has(outcome.output, "\nGPUMEM_MAX_CACHED=1536MiB\n")) << outcome.output;
  EXPECT_TRUE(has(outcome.errors, "Did you mean GPUMEM_FREE?"));
}

TEST(Config, RefusesContradictions) {
  const Outcome outcome = gpumem("config --use-pool 1", {"GPUMEM_USE_ASYNC=yes"});
  EXPECT_EQ(outcome.status, 78);
  EXPECT_EQ(outcome.output, "");
  EXPECT_TRUE(has(outcome.errors, "GPUMEM_USE_ASYNC=1 contradicts GPUMEM_USE_POOL=1"));
}

// A program that uses CUDA, and then runs `script`, which can tell how it is being run.
Outcome compare(const std::string& flags, const std::string& script) {
  return gpumem("compare " + flags + " -- sh -c '$BUILD/tests/programs/linked; " + script + "'");
}

TEST(Compare, AnnouncesItsRunsAndNamesTheBestSetting) {
  const Outcome outcome = compare("--runs 1", "[ -n \"$GPUMEM_USE_VMM\" ] || sleep 0.4; echo same");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(outcome.errors.starts_with("5 runs") && has(outcome.errors, "[5/5]"))
      << outcome.errors;
  EXPECT_TRUE(has(outcome.output, "2.00 MiB  same status and output")) << outcome.output;
  EXPECT_TRUE(has(outcome.output, "Use GPUMEM_USE_VMM=1")) << outcome.output;
  EXPECT_FALSE(has(outcome.output, "GPUMEM_FREE"));
}

TEST(Compare, SaysSoWhenGpumemDoesNotHelp) {
  const Outcome outcome = compare("--runs 1", "[ -z \"$LD_PRELOAD\" ] || sleep 0.3");
  EXPECT_TRUE(has(outcome.output, "gpumem does not help this program")) << outcome.output;
}

TEST(Compare, NeverRecommendsASettingThatWentWrong) {
  const Outcome outcome = compare(
      "--runs 2 --timeout 1s --try event,deferred",
      "echo $GPUMEM_USE_VMM; case $GPUMEM_FREE in event) exit 3;; deferred) sleep 30;; esac");
  for (const char* fault : {"the output differs", "exit status 3, not 0", "timed out"}) {
    EXPECT_TRUE(has(outcome.output, fault)) << outcome.output;
  }
  EXPECT_FALSE(has(outcome.output, "Use GPUMEM_FREE") || has(outcome.output, "Use GPUMEM_USE_VMM"));
}

TEST(Compare, OutputThatVariesNeedsACheck) {
  EXPECT_TRUE(has(compare("--runs 1", "echo $$").output, "results were NOT compared"));
  const Outcome checked =
      compare("--runs 1 --check 'grep -qv bad'", "echo $$ ${GPUMEM_USE_ASYNC:+bad}");
  EXPECT_TRUE(has(checked.output, "check passed") && has(checked.output, "the check failed"))
      << checked.output;
}

TEST(Compare, StopsEarlyWhenThereIsNothingToCompare) {
  EXPECT_TRUE(has(gpumem("compare -- true").errors, "gpumem: saw no use of CUDA"));
  EXPECT_TRUE(has(compare("--check false", "true").errors, "the check fails without gpumem too"));
  EXPECT_EQ(compare("--timeout soon", "true").status, 2);
  EXPECT_EQ(gpumem("compare -- /no/such/program").status, 127);
}

}  // namespace
}  // namespace gpumem::test
