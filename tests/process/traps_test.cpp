// The command does what a person in a hurry means, and gpumem run is invisible to what started it.
#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

TEST(Traps, NoOutputReplacesAnExecutableFile) {
  for (const char* command :
       {"gpumem run --trace ./launch.sh linked", "gpumem run --report launch.sh linked",
        "GPUMEM_TRACE=launch.sh LD_PRELOAD=$BUILD/libgpumem.so linked",
        "gpumem report $SOURCE/tests/samples/v1.json -o launch.sh"}) {
    const Outcome outcome =
        run_as_user(std::string("echo 'echo mine' >launch.sh; chmod +x launch.sh; ") + command +
                    "; echo $(($? > 0)); ls; cat launch.sh");
    EXPECT_EQ(outcome.output, "1\nlaunch.sh\necho mine\n") << command;
    EXPECT_HAS(outcome.errors, "launch.sh is an executable file");
  }
}

TEST(Traps, ForgottenNameCostsNoFile) {
  EXPECT_EQ(
      run_as_user("for n in 0 1; do gpumem run --trace $n.trace linked; done; cp 0.trace was; "
                  "gpumem report -o *.trace; cmp was 0.trace.prev")
          .status,
      0);
  const Outcome script =
      run_as_user("echo pass >train.py; gpumem run --trace train.py linked; ls; cat *");
  EXPECT_EQ(script.output, "train.py\npass\n");
  for (const std::string word : {"--backtrace", "--"}) {
    const Outcome outcome = run_as_user("gpumem run --trace " + word + " linked; echo $?; ls");
    EXPECT_EQ(outcome.output, "2\n");
    EXPECT_HAS(outcome.errors, "--trace needs a value");
  }
}

TEST(Traps, RecordingOrReportThatAnOutputNamesIsKept) {
  for (const char* words : {"r.trace r.json", "r.json r.trace", "log r.json"}) {
    EXPECT_EQ(run_as_user(std::string("gpumem run --trace r.trace --report r.json linked; gpumem "
                                      "report r.trace -f rmm -o log; set -- ") +
                          words + "; cp $1 was; gpumem report -o $@; cmp was $1.prev")
                  .status,
              0)
        << words;
  }
}

TEST(Traps, OutputsBackupReplacesNoInputAndIsMadeOnlyIfNeeded) {
  const std::string record =
      "for n in 1 2; do gpumem run --trace t.trace linked; sleep 0.05; done; ";
  EXPECT_EQ(
      run_as_user(record + "cp t.trace new; cp t.trace.prev old; for n in 1 2; do gpumem report -o "
                           "t.trace*; done; cmp old t.trace.prev && cmp new t.trace.prev2")
          .status,
      0);
  EXPECT_EQ(
      run_as_user(record + "for n in 1 2 3; do gpumem report t.trace -o o.csv; done; ls o*").output,
      "o.csv\no.csv.prev\n");
  EXPECT_EQ(
      run_as_user(record + "echo x >a.trace; gpumem report -o *.trace; cat a.trace.prev").output,
      "x\n");
  EXPECT_EQ(
      run_as_user(record + "for n in 1 2; do gpumem report t.trace -o o.json; done; ls o*").output,
      "o.json\n");
}

TEST(Traps, UsersOwnFileSurvivesAnyNumberOfRuns) {
  for (const std::string text : {"1 2 3", R"({"rate": 1})", "Thread,Time", "<!DOCTYPE html>"}) {
    for (const std::string flag : {"trace", "report"}) {
      const Outcome outcome = run_as_user(
          "echo \"$TEXT\" >in.html; echo older >in.html.orig; for n in 1 2 3; do gpumem run --" +
              flag + " in.html linked; sleep 0.05; done; cat in.html.orig*",
          {"TEXT=" + text});
      EXPECT_EQ(outcome.output, "older\n" + text + "\n");
      EXPECT_HAS(outcome.errors, "in.html was no report or trace, so it is kept as");
    }
  }
  EXPECT_EQ(run_as_user("echo '#!/bin/sh' >job; gpumem run --trace job linked; gpumem report "
                        "$SOURCE/tests/samples/v1.json -o job; ls; cat job")
                .output,
            "job\n#!/bin/sh\n");
}

TEST(Traps, FileBehindALinkIsKeptWhenThePageReplacesIt) {
  EXPECT_EQ(
      run_as_user("echo mine >a; ln -s a l.html; gpumem run --report l.html linked; cat a.orig")
          .output,
      "mine\n");
}

TEST(Traps, PageShowsTheLongerOfTwoCopies) {
  const std::string page =
      run_as_user(
          "gpumem run --trace t planted; head -c $(($(stat -c %s t) / 2)) t >early; "
          "gpumem report early t -f html | grep -o '\"allocations\":[0-9]*' | head -n 1")
          .output;
  EXPECT_EQ(page, "\"allocations\":1002\n");
}

TEST(Traps, ProcessCountsOnceHoweverOftenItIsGiven) {
  for (const char* files : {"t t", "r.json copy.json", "t sum.json r.json", "l.csv ./l.csv"}) {
    const Outcome outcome = run_as_user(
        std::string("gpumem run --trace t --report r.json linked; cp r.json copy.json; for o in "
                    "sum.json l.csv; do gpumem report t -o $o; done; gpumem report ") +
        files);
    EXPECT_HAS(outcome.output, " 200 allocations") << files;
  }
  for (const std::string flag : {"--trace", "--report-format json --report"}) {
    EXPECT_EQ(
        run_as_user("gpumem run " + flag +
                    " a linked; cp a b; gpumem report a b -f html | grep -c '\"processes\":2'")
            .output,
        "0\n");
  }
}

TEST(Traps, CommandsAgreeOnWhatAnOutputsNameMeans) {
  const std::string sample = "$SOURCE/tests/samples/v1.json";
  for (const std::string& command :
       {"gpumem report -o stdout " + sample, "gpumem report - <" + sample,
        std::string("gpumem run --report - linked")}) {
    const std::string output = run_as_user(command + "; echo \"[$(ls)]\"").output;
    EXPECT_TRUE(output.starts_with("gpumem: ") && output.ends_with("\n[]\n")) << command;
  }
  const Outcome page = run_as_user("gpumem run --report r.htm linked; head -c 9 r.htm");
  EXPECT_EQ(page.output + page.errors, "<!DOCTYPE");
  EXPECT_HAS(run_as_user("GPUMEM_REPORT=r.html LD_PRELOAD=$BUILD/libgpumem.so linked").errors,
             "r.html gets text");
  EXPECT_HAS(run_as_user("gpumem run --report r.perfetto.json linked").errors, "has no events");
  EXPECT_EQ(run_as_user("gpumem run --report r --trace ./r linked").status, 78);
}

TEST(Traps, ReplayTakesItsFileAfterASwitchAndJudgesByTheLimit) {
  const std::string record = "gpumem run --trace t service return; gpumem replay ";
  EXPECT_HAS(run_as_user(record + "--use-vmm t").output, "GPUMEM_USE_VMM=1");
  EXPECT_HAS(run_as_user(record + "t --limit 30M").output, "It does not fit");
}

TEST(Traps, CompareLabelsEachRowWithAllThatItRunsWith) {
  const Outcome outcome = run_as_user(
      "gpumem compare --runs 1 --backtrace --use-vmm --free event --try event,deferred --report c "
      "linked");
  EXPECT_HAS(first_row_after("plain CUDA", outcome.output),
             "GPUMEM_BACKTRACE=1 GPUMEM_FREE=event GPUMEM_USE_VMM=1 ");
  EXPECT_HAS(outcome.output, "GPUMEM_BACKTRACE=1 GPUMEM_USE_VMM=1 GPUMEM_FREE=deferred");
  EXPECT_HAS(outcome.errors, "each of 3 ways");
  EXPECT_HAS(outcome.errors, "compare saves no report");
}

TEST(Traps, MissingProgramIsExplained) {
  EXPECT_HAS(run_as_user("gpumem run --trace linked").errors, "--trace took linked as its value");
  EXPECT_HAS(run_as_user("cp /bin/true app; gpumem run app").errors, "write ./app");
  EXPECT_HAS(run_as_user("echo pass >a.py; gpumem run a.py").errors, "Try: python a.py");
}

TEST(Traps, FilesBehindLinksAreKeptToo) {
  EXPECT_EQ(run_as_user(
                "mkdir s; gpumem run --report s/r --trace s/t linked; ln -s s/r s/t .; sleep 0.1; "
                "gpumem run --report r --trace t linked; ls s | xargs; readlink r t")
                .output,
            "r r.prev t t.prev\ns/r\ns/t\n");
}

TEST(Traps, ReportThatNamesStdoutByItsPathSurvivesACrashAndLaterOutput) {
  const std::string run = "gpumem run --report /dev/stdout ";
  EXPECT_HAS(run_as_user(run + "service kill >out; cat out").output, "killed or crashed");
  const std::string text = run_as_user(run + "sh -c 'linked; echo next' >out; cat out").output;
  EXPECT_TRUE(text.starts_with("gpumem: ") && text.ends_with("\nnext\n")) << text;
}

TEST(Traps, PageThatCannotBeWrittenBecomesText) {
  EXPECT_HAS(run_as_user("gpumem run --report none/r.html linked").errors, "200 allocations");
}

TEST(Traps, RunningJobKeepsItsReportAndTopFindsItByThePidOfRun) {
  const Outcome outcome = run_as_user(
      "mkfifo ready; gpumem run --report r.json service wait >ready & read <ready; sleep 0.6; "
      "gpumem run --report r.json linked; ls | grep -c prev; gpumem report r.json; "
      "gpumem top $! --save now.html; head -c 9 now.html; kill $!; wait");
  EXPECT_TRUE(outcome.output.starts_with("0\n")) << outcome.output;
  EXPECT_HAS(outcome.output, "service (pid");
  EXPECT_HAS(outcome.output, "<!DOCTYPE");
}

TEST(Traps, SwitchTakesTheNextWordOnlyIfThatIsItsValue) {
  EXPECT_HAS(run_as_user("gpumem run --backtrace planted").errors, "call sites by");
  EXPECT_HAS(run_as_user("gpumem run --use-vmm 1 -- linked").errors, "backend: arena");
  EXPECT_HAS(run_as_user("gpumem run --use-vmm 0 linked").errors, "backend: block cache");
  EXPECT_EQ(run_as_user("gpumem run --backtrace false").status, 1);
  EXPECT_EQ(run_as_user("gpumem run --use-vmm maybe -- linked").status, 78);
  EXPECT_EQ(run_as_user("gpumem run --backtrace echo --use-vmm x --bactrace").output,
            "--use-vmm x --bactrace\n");
}

TEST(Traps, OutputsNameChoosesItsPlaceAndFormatAndItsModeStays) {
  EXPECT_HAS(run_as_user("gpumem run --report r.html -- planted; head -c 20 r.html; ls").output,
             "<!DOCTYPE html>");
  EXPECT_TRUE(run_as_user("gpumem run --report stdout -- linked; echo \"[$(ls)]\"")
                  .output.ends_with("waiting\n[]\n"));
  EXPECT_HAS(
      run_as_user("gpumem run --trace t -- linked; gpumem report t -o run.perfetto.json; cat run.*")
          .output,
      "traceEvents");
  EXPECT_EQ(run_as_user("umask 077; echo old | tee r t o >/dev/null; umask 022; gpumem run "
                        "--report r --trace t -- linked; "
                        "gpumem report t -o o; stat -c %a r t o r.orig | xargs")
                .output,
            "600 600 600 600\n");
}

TEST(Traps, SlipsGetASuggestionOnlyIfOneIsNear) {
  EXPECT_HAS(run_as_user("gpumem run --bactrace -- linked").errors, "Did you mean --backtrace?");
  EXPECT_HAS(run_as_user("gpumem report --ouput x y").errors, "Did you mean --output?");
  EXPECT_HAS(run_as_user("gpumem reprot x").errors, "Did you mean report?");
  EXPECT_HAS(run_as_user("gpumem linked").errors, "gpumem run -- linked");
  EXPECT_HAS(run_as_user("GPUMEM_BACKTRAC=1 gpumem config").errors,
             "Did you mean GPUMEM_BACKTRACE?");
  const std::string far = run_as_user("GPUMEM_VERBOSE=1 gpumem config").errors;
  EXPECT_HAS(far, "GPUMEM_VERBOSE is not a setting");
  EXPECT_FALSE(has(far, "Did you mean"));
}

TEST(Traps, EachCommandsHelpHasAnExample) {
  for (const char* name : {"", "run", "config", "doctor", "compare", "report", "replay", "check",
                           "top", "completion"}) {
    const Outcome outcome = run_as_user(std::string("gpumem help ") + name);
    EXPECT_EQ(outcome.status, 0) << name;
    EXPECT_HAS(outcome.output, std::string("Example: gpumem ") + name);
  }
}

TEST(Traps, ProgramThatNeverReachesCudaIsSaidToUnlessTheReportIsOff) {
  EXPECT_HAS(run_as_user("gpumem run -- true").errors,
             "saw no use of CUDA, so there is no report. `gpumem doctor true`");
  EXPECT_EQ(run_as_user("gpumem run --report off -- true").errors, "");
  EXPECT_EQ(run_as_user("gpumem run --report r -- gpumem run -- linked").errors, "");
}

TEST(Traps, CompareKeepsItsBaselinePlainAndSaysWhenMemoryRanOut) {
  const std::string limited =
      run_as_user(
          "ulimit -c 0; GPUMEM_LIMIT=50M gpumem compare --runs 1 --use-vmm -- service return")
          .output;
  EXPECT_HAS(first_row_after("peak memory", limited), "101 MiB");
  EXPECT_HAS(first_row_after("plain CUDA", limited), "GPUMEM_LIMIT=50M GPUMEM_USE_VMM=1 ");
  EXPECT_HAS(first_row_after("plain CUDA", limited), "it ran out of memory");
  const std::string aborted =
      run_as_user("ulimit -c 0; gpumem compare --runs 1 -- service run_out").output;
  EXPECT_HAS(aborted, "On plain CUDA the program ran out of memory");
  EXPECT_HAS(aborted, "GPUMEM_USE_ASYNC=1");
}

TEST(Invisible, PipesAndLocksThatTheProgramLetsGoOfAreFree) {
  for (const char* closing : {"exec >&-", "exec >&- 2>&-"}) {
    const std::string pipe = has(closing, "2>") ? " 2>&1 | " : " | ";
    EXPECT_EQ(run_as_user(std::string("gpumem run -- sh -c '") + closing +
                          "; while [ ! -e done ]; do sleep 0.02; done'" + pipe +
                          "{ timeout 5 cat; echo $?; touch done; }")
                  .output,
              "0\n")
        << closing;
  }
  EXPECT_EQ(run_as_user("(flock 9; exec gpumem run -- sh -c 'exec 9>&-; touch ready; while [ ! -e "
                        "done ]; do sleep 0.02; done') 9>lock & "
                        "while [ ! -e ready ]; do sleep 0.02; done; flock -w 5 lock true; echo $?; "
                        "touch done; wait")
                .output,
            "0\n");
}

TEST(Invisible, StoppingAndContinuingReachTheProgramAndShowInRun) {
  const Outcome outcome = run_as_user(R"(set -m
      gpumem run -- sh -c 'echo $$ >pid; exec sleep 30' & run=$!
      while [ ! -s pid ]; do sleep 0.02; done; program=$(cat pid)
      both() ( set +m; for i in {1..250}; do
        states=$(cut -d' ' -f3 /proc/$run/stat /proc/$program/stat | xargs); [ "$states" = "$1 $1" ] && break; sleep 0.02
      done; echo -n "$states, " )
      kill -TSTP $run; both T; kill -CONT $run; both S
      kill -STOP $program; both T; kill -CONT $program; both S
      kill -TSTP -$run; both T; kill -CONT -$run; both S
      kill $run)");
  EXPECT_EQ(outcome.output, "T T, S S, T T, S S, T T, S S, ");
}

}  // namespace
}  // namespace gpumem::test
