// Traces from real processes, and what gpumem report and gpumem replay make of them.
#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

Outcome with_json_output(const std::string& command, const Environment& more = {}) {
  Outcome outcome = run_as_user(command, more);
  outcome.report = outcome.output;
  return outcome;
}

TEST(Trace, ReportAndReplayReproduceTheCountAndThePeakUnderEveryBackend) {
  for (const char* backend :
       {"GPUMEM_USE_POOL=1", "GPUMEM_USE_POOL=0", "GPUMEM_USE_VMM=1", "GPUMEM_USE_ASYNC=1"}) {
    for (const std::string reader : {"cat r.json", "gpumem report t -f json",
                                     "gpumem report t -o t.csv; gpumem report t.csv -f json",
                                     "gpumem run --report /dev/fd/3 --report-format json -- gpumem "
                                     "replay --play-here t 3>&1 >/dev/null"}) {
      const Outcome outcome =
          with_json_output("gpumem run --trace t --report r.json -- planted; " + reader, {backend});
      SCOPED_TRACE(reader + backend + outcome.errors);
      EXPECT_EQ(outcome.number("/totals/allocations"), 1002);
      EXPECT_EQ(outcome.number("/totals/peak_live_bytes"), 67 << 20);
      EXPECT_EQ(outcome.number("/totals/live_bytes"), 3 << 20);
    }
  }
}

TEST(Trace, ReplaySaysWhetherItWouldFit) {
  const std::string replay = "gpumem run --trace t -- planted; gpumem replay t --device-memory ";
  EXPECT_HAS(run_as_user(replay + "1G").output, "It fits. Best by memory held: ");
  EXPECT_HAS(run_as_user(replay + "32M").output, "It does not fit");
  EXPECT_EQ(run_as_user(replay + "lots").status, 2);
  EXPECT_HAS(run_as_user("gpumem replay $SOURCE/tests/samples/rmm.csv --simulate --use-vmm").output,
             "GPUMEM_USE_VMM=1                3");
}

TEST(Trace, StopsAtItsCapOrAFullDiskWithOneWarningAndTheProgramGoesOn) {
  for (const char* command :
       {"gpumem run --trace t --trace-max 4K -- planted", "gpumem run --trace /dev/full -- planted",
        "ulimit -f 4; gpumem run --trace t -- planted",
        "gpumem run --trace no/folder -- planted"}) {
    const Outcome outcome = run_as_user(command);
    EXPECT_EQ(outcome.status, 0) << command;
    EXPECT_HAS(outcome.errors, "The program goes on.\ngpumem: 99");
    EXPECT_EQ(outcome.errors.find("goes on"), outcome.errors.rfind("goes on"));
  }
  EXPECT_HAS(run_as_user("gpumem run --trace t --trace-max 4K -- planted; (($(wc -c <t) <= 4096)) "
                         "&& gpumem report t")
                 .output,
             "stopped at GPUMEM_TRACE_MAX");
}

// The pipe is not read until the threads have ended. A reader counts an address that is allocated
// while it is live among the reset blocks, and notes a free of one that is not.
TEST(Trace, ThreadsGoOnWhileTheDiskIsStuckAndNoAddressIsLiveTwice) {
  const Outcome outcome = with_json_output(R"(mkfifo t said; exec 3<>t 4<t 3>&-
      gpumem run --backtrace --trace t -- awkward pass_blocks_around >said &
      read <said; cat <&4 >copy; wait; gpumem report copy -f json)");
  EXPECT_EQ(outcome.number("/totals/allocations"), 40'000);
  EXPECT_EQ(outcome.number("/totals/frees"), 40'000);
  EXPECT_EQ(outcome.number("/devices/0/reset_blocks"), 0);
  EXPECT_HAS(outcome.output, "\"notes\": []");
}

TEST(Trace, PerfettoHasEveryCall) {
  const Outcome outcome = run_as_user(
      R"py(for t in a b; do gpumem run --backtrace --trace $t -- planted; done; gpumem report a b -f perfetto | python3 -c '
import json, sys
events = json.load(sys.stdin)["traceEvents"]
print(sum(e["name"] == "cudaMallocAsync" for e in events), max(e["args"].get("live", 0) for e in events) >> 20)')py");
  EXPECT_EQ(outcome.output, "2000 67\n") << outcome.errors;
}

TEST(Trace, BadInputIsNamedAndNoOutputIsLost) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"gone", "cannot read gone"},
      {".", "is a folder"},
      {"empty", "empty is empty"},
      {"old", "both an input and the output"},
      {"/etc/passwd", "it is not a trace"},
      {"cut.json", "cut.json: parse error at line 2"},
      {"t --from 2s --to 1s", "must come before"}};
  for (const auto& [arguments, message] : cases) {
    const Outcome outcome =
        run_as_user("touch empty; echo kept >old; echo '{' >cut.json; gpumem report -o old " +
                    arguments + " || cat old old.*");
    EXPECT_HAS(outcome.errors, message);
    EXPECT_EQ(outcome.output, "kept\n");
  }
}

TEST(Trace, ReportAndLogReadTheSameAsUtf16) {
  // Characters of two code units, at both alignments, lie across every piece that is read.
  const Outcome outcome = run_as_user(R"(set -e
      wide=$(printf '😀%.0s' $(seq 3000))
      sed "s/with_header/größe${wide}x$wide/" )" GPUMEM_SOURCE_DIR R"(/tests/samples/v1.json >report
      cp )" GPUMEM_SOURCE_DIR R"(/tests/samples/rmm.csv log
      for file in report log; do
        gpumem report --format json $file >expected
        for order in LE BE; do
          mkdir -p $order; printf '\357\273\277' | cat - $file | iconv -f UTF-8 -t UTF-16$order >$order/$file
          gpumem report --format json $order/$file | cmp - expected
        done
      done
      gpumem report LE/report
      printf '\0\334a\0' | tee -a LE/log >>LE/report
      gpumem report LE/report || gpumem report LE/log || true)");
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_HAS(outcome.output, "größe😀");
  EXPECT_HAS(outcome.errors, "LE/report: its UTF-16 is damaged");
  EXPECT_HAS(outcome.output, "of 3 allocations");
}

TEST(Trace, BlocksOfAReleasedContextDoNotAddToLaterPeaks) {
  const Outcome outcome =
      run_as_user("gpumem run --trace t -- awkward release_contexts; gpumem report t");
  EXPECT_HAS(outcome.errors, "peak 100 MiB live");
  EXPECT_HAS(outcome.output, "peak 100 MiB live");
}

TEST(Trace, ReplayTriesAgainWhatRanOutOfMemory) {
  const std::string replay =
      "gpumem run --trace t -- awkward run_out_on_second_device; gpumem replay t --device-memory ";
  EXPECT_HAS(run_as_user(replay + "4G", {"GPUSIM_DEVICES=2"}).output, "It does not fit");
  EXPECT_HAS(run_as_user(replay + "6G", {"GPUSIM_DEVICES=2"}).output,
             "unknown: it ran out of memory when it was recorded.\nThe recorded calls succeed.");
}

TEST(Trace, SurvivesCommandsThatAreRunWithTheVariablesStillSet) {
  EXPECT_EQ(run_as_user("export LD_PRELOAD=$BUILD/libgpumem.so GPUMEM_TRACE=t; linked; cp t "
                        "before; gpumem doctor && gpumem replay t && cmp t before")
                .status,
            0);
}

TEST(Trace, PipesNeitherHangTheProgramNorCutTheReport) {
  EXPECT_HAS(run_as_user("mkfifo t; gpumem run --trace t -- linked").errors,
             "cannot write the trace");
  EXPECT_EQ(with_json_output("gpumem run --backtrace --report /dev/stdout --report-format json -- "
                             "awkward many_stacks | (sleep 0.5; cat)")
                .number("/totals/allocations"),
            1024);
}

}  // namespace
}  // namespace gpumem::test
