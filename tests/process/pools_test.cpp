// Inside PyTorch's and CuPy's own pools, with stand-ins for both and for NVML.
#include <gtest/gtest.h>

#include "core/base/units.h"
#include "tests/support/files.h"

namespace gpumem::test {
namespace {

Outcome with_frameworks(const std::string& command) {
  Outcome outcome = run_as_user(
      "cp $SOURCE/tests/programs/pools.py .; export PYTHONDONTWRITEBYTECODE=1 "
      "PYTHONPATH=$SOURCE/tests/programs/site-packages "
      "LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$BUILD/tests/programs:$BUILD/tests/programs/torch\n" +
      command);
  outcome.report = outcome.output;
  return outcome;
}

std::string script_line(const std::string& comment) {
  return place_of("programs/pools.py", comment);
}

TEST(Pools, TensorsAndArraysCountForTheLinesThatMadeThem) {
  const Outcome outcome = with_frameworks(
      "gpumem run --backtrace --trace t -- python3 pools.py planted >/dev/null; gpumem report t");
  for (const std::string& text : {outcome.errors, outcome.output}) {
    EXPECT_HAS(first_row_after("likely leaks", text),
               "60.0 MiB  planted (" + script_line("TORCH LEAK"));
    EXPECT_HAS(first_row_after(first_row_after("likely leaks", text), text),
               "30.0 MiB  planted (" + script_line("CUPY LEAK"));
    // The warm-up made the pool grow for it.
    EXPECT_HAS(first_row_after("at the peak", text), "200 MiB  planted (" + script_line("HIGHEST"));
    const size_t leaks = text.find("likely leaks");
    const std::string section = text.substr(leaks, text.find("call sites by", leaks) - leaks);
    for (const char* innocent : {"INNOCENT", "WEIGHTS"})
      EXPECT_FALSE(has(section, script_line(innocent)));
    EXPECT_HAS(text,
               "PyTorch   peak 271 MiB live in its pool, which held 600 MiB; 132 allocations");
    EXPECT_HAS(text, "CuPy      peak 30.0 MiB live in its pool");
    EXPECT_FALSE(has(text, "note:")) << text;
  }
}

TEST(Pools, PyTorchsOwnProfilerHearsEveryCallWithOrWithoutCallSites) {
  for (const char* command : {"", "gpumem run -- ", "gpumem run --backtrace -- "})
    EXPECT_EQ(with_frameworks(std::string(command) + "python3 pools.py planted").output, "264\n");
}

TEST(Pools, CupyIsHeardOnEveryThread) {
  EXPECT_HAS(first_row_after(
                 "at the peak",
                 with_frameworks("gpumem run --backtrace -- python3 pools.py on_a_thread").errors),
             "7.00 MiB  ");
}

TEST(Pools, ProgramsOwnSitecustomizeStillRunsAndItsPathIsAsItWas) {
  const std::string show =
      " python3 -c 'import sys, sitecustomize; print(sitecustomize.mine, sys.path)'";
  const std::string own =
      "mkdir own; echo 'mine = 7' >own/sitecustomize.py; export PYTHONPATH=/proc/self/cwd/own; ";
  const std::string plain = run_as_user(own + show).output;
  EXPECT_TRUE(plain.starts_with("7 [")) << plain;
  EXPECT_EQ(run_as_user(own + "gpumem run --backtrace --" + show).output, plain);
}

TEST(Pools, FailureThatThePoolRecoversFromIsNotTheProgramsAndOneThatItMeetsIs) {
  const Outcome recovered = with_frameworks(
      "gpumem run --report r.json --trace t -- python3 pools.py recovers; gpumem check r.json && "
      "gpumem check t");
  EXPECT_EQ(recovered.status, 0) << recovered.output;
  EXPECT_FALSE(has(recovered.errors, "out of memory"));

  const Outcome met = with_frameworks(
      "gpumem run --backtrace --report r.json --trace t -- python3 pools.py runs_out; gpumem check "
      "r.json; gpumem check t");
  EXPECT_HAS(met.errors, "out of memory on device 0: a tensor of 1.17 GiB");
  EXPECT_HAS(first_row_after("largest holders", met.errors), script_line("HOLDER"));
  for (const std::string& text : {met.output, met.output.substr(met.output.rfind("FAILED"))}) {
    EXPECT_HAS(text, "1 allocation failed; the last was a tensor of 1.17 GiB on device 0");
    EXPECT_HAS(text, script_line("FAILS"));
    EXPECT_HAS(first_row_after("FAILED", text), "1000 MiB  runs_out (" + script_line("HOLDER"));
  }
}

// Python code there would run signal handlers, whose exceptions CuPy's destructor drops.
TEST(Pools, CupysHookRunsNoPythonCode) {
  const Outcome outcome =
      with_frameworks("gpumem run --backtrace -- python3 pools.py runs_no_python_in_a_hook");
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_HAS(outcome.errors, "CuPy      peak 2.00 MiB live");
}

TEST(Pools, FirstFailureEmptiesThePoolBeforeAnythingSpills) {
  const std::string run = "gpumem run --spill 512M --backtrace --trace t -- python3 pools.py ";
  EXPECT_FALSE(has(with_frameworks(run + "recovers").errors, "host"));
  const Outcome outcome = with_frameworks(run +
                                          "runs_out && gpumem check t && gpumem report t && gpumem "
                                          "replay t --device-memory 4G --spill 512M");
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  for (const std::string& text : {outcome.errors, outcome.output}) {
    EXPECT_HAS(text, "spilled   up to 440 MiB on the host, for ");
    EXPECT_HAS(text, "a card of 4.43 GiB would have done");
    EXPECT_HAS(first_row_after("by bytes spilled", text),
               "440 MiB  runs_out (" + script_line("FAILS"));
  }
  EXPECT_HAS(outcome.output,
             "GPUMEM_SPILL=512M: up to 440 MiB on the host. A card of 4.43 GiB would do.");
}

TEST(Pools, SpillThatTakesLongCountsWholeForItsOwnLine) {
  const std::string text =
      with_frameworks("gpumem run --spill 512M --backtrace -- python3 pools.py spills_slowly")
          .errors;
  EXPECT_HAS(text, "so 440 MiB went to host memory");
  EXPECT_HAS(first_row_after("by bytes spilled", text),
             "440 MiB  runs_out (" + script_line("FAILS"));
}

TEST(Pools, PyTorchSeesNoFailureWhereItWouldNotTryAgain) {
  for (const std::string how : {"in_a_private_pool", "with_its_pool_off"}) {
    const Outcome outcome = with_frameworks("gpumem run --spill 512M -- python3 pools.py " + how);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    EXPECT_HAS(outcome.errors, "spilled   up to 440 MiB");
  }
}

TEST(Pools, BudgetsAndReplaysDoNotTakeThePoolsIdleBytesForNeed) {
  const std::string run =
      "gpumem run --backtrace --trace t -- python3 pools.py recovers >/dev/null; ";
  EXPECT_EQ(with_frameworks(run + "gpumem check t --max-peak 1500M").status, 0);
  EXPECT_EQ(with_frameworks(run + "gpumem check t --max-peak 1499M").status, 1);
  const std::string replay = "gpumem replay t --device-memory ";
  const std::string text = with_frameworks(run + replay + "2G; " + replay + "2G --json").output;
  EXPECT_HAS(text, "Whether it fits is unknown");
  EXPECT_HAS(text, "At most 1.46 GiB was live in it");
  EXPECT_FALSE(has(text, "\"fits\": false"));
  EXPECT_HAS(with_frameworks(run + replay + "1G").output, "It does not fit");
  EXPECT_HAS(
      with_frameworks("gpumem run --trace t -- python3 pools.py recovers; " + replay + "1G").output,
      "Whether it fits is unknown");
}

TEST(Pools, SumIsOfTheMomentAtWhichThePoolWasFullest) {
  const Outcome outcome =
      with_frameworks("gpumem run --backtrace -- python3 pools.py grows_and_clears_up");
  EXPECT_HAS(outcome.errors, "= 50.0 MiB live\n              + 50.0 MiB idle in frameworks' pools");
}

TEST(Pools, NoteSaysThatPinnedPoolsCannotBeSeenInto) {
  const std::string run = "gpumem run --backtrace -- python3 pools.py ";
  EXPECT_HAS(with_frameworks(run + "pins").errors, "pinned memory in a pool");
  EXPECT_FALSE(has(with_frameworks(run + "recovers").errors, "pinned memory in a pool"));
}

TEST(Pools, MessageSaysWhenPyTorchItselfRefused) {
  const std::string run = "gpumem run -- python3 pools.py ";
  EXPECT_HAS(with_frameworks(run + "is_past_its_fraction").errors, "PyTorch refused by itself");
  EXPECT_FALSE(has(with_frameworks(run + "runs_out").errors, "by itself"));
}

TEST(Pools, TimeOnTheHostCountsAfterTheLastCallOfAJobThatIsKilled) {
  const Outcome outcome = run_as_user(
      "gpumem run --limit 64M --spill 1G --report r.json --trace t -- service wait >/dev/null & "
      "seconds() { gpumem report -f json $1 | python3 -c 'import json, sys; "
      "print(int(json.load(sys.stdin)[\"devices\"][0][\"spill\"][\"seconds\"]))'; }; "
      "for _ in {1..50}; do sleep 0.2; (( $(seconds t) && $(seconds r.json) )) && break; done; "
      "kill $!; wait; echo $(( $(seconds t) >= 1 )) $(( $(seconds r.json) >= 1 ))");
  EXPECT_EQ(outcome.output, "1 1\n");
}

TEST(Pools, SpillThatCannotBeHonouredIsRefused) {
  for (const auto& [command, cause] :
       {std::pair("gpumem run --spill 1G --use-async", "only gpumem's own pools"),
        {"gpumem run --spill 1G --use-pool 0", "only gpumem's own pools"},
        {"gpumem run --spill 900T", "is more than the"},
        {"gpumem run --spill 16", "is not understood"},
        {"GPUSIM_TRAITS=no_host_mappings gpumem run --spill 1G", "device 0"}}) {
    const Outcome outcome = run_as_user(command + std::string(" -- linked"));
    EXPECT_EQ(outcome.status, 78) << command;
    EXPECT_HAS(outcome.errors, cause);
  }
}

TEST(Pools, PartsAddUpToWhatNvidiaSmiGives) {
  for (const char* file : {"r.json", "t"}) {
    const Outcome outcome =
        with_frameworks(std::string("gpumem run --backtrace --report r.json --trace t -- python3 "
                                    "pools.py holds >/dev/null; gpumem report -f json ") +
                        file);
    const auto part = [&](const std::string& name) {
      return outcome.number("/devices/0/process/" + name + "_bytes") / kMiB;
    };
    EXPECT_EQ(part("live"), 112);
    EXPECT_EQ(part("idle_in_frameworks"), 110);
    EXPECT_EQ(part("idle_in_gpumem"), 0);
    EXPECT_EQ(part("unexplained"), 6);
    EXPECT_GT(part("context"), 0);
    EXPECT_EQ(part("total"), 228 + part("context"));
  }
}

TEST(Pools, ReplayAndRmmLogHaveOnlyWhatTheDriverSaw) {
  const std::string text =
      with_frameworks(
          "gpumem run --backtrace --trace t -- python3 pools.py recovers; "
          "gpumem report t -f rmm | cut -d, -f3 | xargs; gpumem replay t --simulate")
          .output;
  EXPECT_HAS(text, "Action allocate free allocate\n");
  EXPECT_HAS(text, "It fits.");
}

}  // namespace
}  // namespace gpumem::test
