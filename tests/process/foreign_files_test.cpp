// RMM's logs among a job's other output, and PyTorch's memory snapshots.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

Outcome report_on_log(const std::string& text) {
  return run_as_user("printf '%s' \"$LOG\" >log; gpumem report log", {"LOG=" + text});
}

TEST(ForeignFiles, RmmRowsAreFoundAmongOtherLinesWithOldTimesAndPrefixes) {
  const std::string rows =
      "7,09:00:00:000103,allocate,0x100,1024,0\nepoch 1, loss 0.5, 09:00:01, ok\n"
      "[rank0]: 7,09:00:02:000103,allocate,0x900,2048,0\n 50%|#####| "
      "5/10\r7,09:00:02:500103,free,0x100,1024,0\ndone";
  for (const char* start :
       {"starting\n0: Thread,Time,Action,Pointer,Size,Stream\n", "{'lr': 0.1}\n"}) {
    const Outcome outcome = report_on_log(start + rows);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    EXPECT_HAS(outcome.output, "2 allocations; peak 3.00 KiB live\n  log, 2.50 s");
    EXPECT_HAS(outcome.errors, "passed over: 4.");
  }
}

TEST(ForeignFiles, RmmRowsAndHeaderMayFollowTextWithCommasQuotesOrColours) {
  const std::string header = "Thread,Time,Action,Pointer,Size,Stream\n";
  for (const std::string prefix : {" 10%|## | 1/10 [00:01<00:09,  1.0it/s]", "step 3, loss 0.25 ",
                                   "[1,0]<stdout>:", "a 3.5\" disk, ", "\x1B[A\x1B[32m"}) {
    for (const std::string& start : {std::string(), header, prefix + header}) {
      const Outcome outcome = report_on_log(fmt::format(
          "{0}{1}7,09:00:00.0,allocate,0x100,1024,0\x1B[0m\n7,09:00:01.0,allocate,0x900,\"2,048\","
          "0\n"
          "{1}7,09:00:02.0,free,0x100,1024,0\nsaving, 45%7,09:00:03.0,free,0x900,2048,0\n",
          start, prefix));
      EXPECT_HAS(outcome.output, "2 allocations; peak 3.00 KiB live") << start << prefix;
      EXPECT_HAS(outcome.output, "nothing live") << start << prefix;
      EXPECT_EQ(outcome.errors, "") << start << prefix;
    }
  }
}

TEST(ForeignFiles, OtherOutputWithATimeAndAStrayQuoteChangeNoFigure) {
  const Outcome outcome = report_on_log(
      "7,09:00:00.0,allocate,0x100,1024,0\nworker 3, step 10, 09:00:01, free, 80%\n"
      "a 5\" disk "
      "7,09:00:02.0,allocate,0x900,\"1,024\",0\n7,09:00:03.0,allocate,0x1900,\"1,024\",\"0");
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_HAS(outcome.output, "3 allocations; peak 3.00 KiB live");
}

TEST(ForeignFiles, QuotedColumnMayHoldQuotesAndCommas) {
  EXPECT_HAS(report_on_log("Thread,Time,Action,Pointer,Note,Size,Stream\n"
                           R"(7,09:00:00.0,allocate,0x100,"shape ""x"",64,3",1024,0)"
                           "\n"
                           R"("Epoch 1 7,09:00:01.0,allocate,0x900,,"1,024",0)"
                           "\n")
                 .output,
             "2 allocations; peak 2.00 KiB live");
}

TEST(ForeignFiles, DamagedRmmRowIsStillNamed) {
  for (const char* row :
       {"7,09:00:01.0,allocat,0x900,2048,0", "7,09:00:01.0,allocate,0x900,2O48,0", "7,09:00:01.0",
        "1.40E+14,09:00:01.0,allocate,0x900,2048,0", "loss 1, 7,09:00:01.0,allocat,0x900,2048,0"}) {
    const Outcome outcome =
        report_on_log(std::string("7,09:00:00.0,allocate,0x100,1024,0\nother\n") + row + "\nend\n");
    EXPECT_EQ(outcome.status, 1) << row;
    EXPECT_HAS(outcome.errors, "line 3");
  }
}

// Its history has lost its start, in which the weights and one tensor were made.
constexpr const char* kSnapshot = R"(python3 - <<'END'
import pickle
M = 1 << 20
def at(line): return [{"filename": "??", "line": 0, "name": "c10::malloc"}, {"filename": "/w/größe.py", "line": line, "name": "step"}]
def event(time, action, address, size, line=1): return {"action": action, "addr": (1 << 46) + address * M, "size": size * M, "stream": 0, "time_us": 10**15 + time, "frames": at(line)}
def block(state, size, line): return {"state": state, "size": size * M, "requested_size": size * M, "frames": at(line)}
segments = [{"device": 0, "address": 1 << 46, "total_size": 120 * M, "blocks": [block("active_allocated", 80, 5), block("inactive", 40, 0)]}]
trace = [event(0, "free_requested", 80, 10), event(1, "segment_map", 100, 60), event(2, "alloc", 80, 70, 9),
         event(3, "free_requested", 80, 70), event(4, "free_completed", 80, 70), event(5, "segment_unmap", 120, 40)]
for protocol in 2, 3, 4, 5:
    pickle.dump({"segments": segments, "device_traces": [trace], "allocator_settings": {"a": 0.5, "b": (True, None, -1)}}, open(f"s{protocol}", "wb"), protocol)
class Harmful:
    def __reduce__(self): return open, ("ran", "w")
pickle.dump({"segments": [Harmful()]}, open("harmful", "wb"))
END
)";

TEST(ForeignFiles, TorchSnapshotGivesItsPeakByLineAndCanBeReplayed) {
  for (const char* file : {"s2", "s3", "s4", "s5"}) {
    const std::string text = run_as_user(kSnapshot + std::string("gpumem report ") + file).output;
    EXPECT_HAS(text, "peak 150 MiB live in its pool, which held 160 MiB");
    EXPECT_HAS(
        text,
        "at the peak\n      80.0 MiB  step (größe.py:5)\n      70.0 MiB  step (größe.py:9)\n");
    EXPECT_HAS(text, "(120 MiB)");
  }
  EXPECT_HAS(run_as_user(kSnapshot + std::string("gpumem replay s4 --device-memory 140M")).output,
             "It does not fit");
}

constexpr const char* kOneMoment = R"sh(python3 - <<'END'
import pickle
def frames(*all): return [dict(zip(("name", "filename", "line"), each)) for each in all]
recorder = ("torch::unwind::unwind()", "??", 0), ("gather()", "memory_snapshot.cpp", 0)
weight = frames(*recorder, ("forward", "/e/site-packages/torch/nn/linear.py", 3), ("_PyObject_Call", "Objects/call.c", 9), ("<module>", "/w/trainer", 7))
gradient = frames(*recorder, ("at::_ops::mm::call(at::Tensor const&)", "??", 0), ("clone3", "clone3.S", 81))
blocks = [{"state": "active_allocated", "size": 1 << 20, "frames": each} for each in [weight] * 40 + [gradient]]
pickle.dump({"segments": [{"device": 0, "address": 1 << 46, "total_size": 41 << 20, "blocks": blocks}]}, open("s", "wb"))
END
)sh";

TEST(ForeignFiles, SnapshotOfOneMomentHasNoLeakAndNamesScriptsAndOperators) {
  const std::string text = run_as_user(kOneMoment + std::string("gpumem report s")).output;
  EXPECT_FALSE(has(text, "leak")) << text;
  EXPECT_HAS(text, "at the peak\n      40.0 MiB  <module> (trainer:7)\n      1.00 MiB  aten::mm\n");
}

TEST(ForeignFiles, PickleThatWouldRunSomethingOrIsCutIsRefused) {
  const Outcome outcome = run_as_user(
      kSnapshot +
      std::string(
          "gpumem report harmful; echo $?; ls ran; head -c 300 s4 >cut; gpumem report cut"));
  EXPECT_EQ(outcome.output, "1\n");
  EXPECT_HAS(outcome.errors, "gpumem runs nothing");
  EXPECT_HAS(outcome.errors, "it is cut short");
}

}  // namespace
}  // namespace gpumem::test
