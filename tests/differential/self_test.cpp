// The differential test must find what is there, and nothing that is not.
#include <gtest/gtest.h>

#include "tests/differential/driver.h"
#include "tests/differential/search.h"
#include "tests/differential/shrinker.h"
#include "tests/differential/steps.h"

namespace gpumem::differential {
namespace {

Plan simulated_plan(uint64_t programs) {
  Plan plan;
  plan.reference = {beside_program("../../sim/libcuda.so.1"), ""};
  plan.subject = {plan.reference.driver, beside_program("../../libgpumem.so")};
  plan.programs = programs;
  plan.steps = 300;
  return plan;
}

Results search_with(const char* variable, const char* value, const Plan& plan) {
  setenv(variable, value, 1);
  Results results = search(plan);
  unsetenv(variable);
  return results;
}

std::vector<std::string> kinds_of(const Transcript& reference, const Transcript& subject) {
  std::vector<std::string> kinds;
  for (const Difference& each :
       compare(parse_program("t0 c0 read b0\nt0 c0 free b0"), reference, subject))
    kinds.push_back(each.kind);
  return kinds;
}

TEST(Programs, FollowFromTheirSeedsAndSurviveBeingSaved) {
  const Program program = generate(7, 100, {});
  EXPECT_EQ(program, generate(7, 100, {}));
  EXPECT_NE(program, generate(8, 100, {}));
  EXPECT_EQ(program, parse_program("# A comment\n" + to_text(program)));
  for (const char* line : {"t0", "t0 c0 jump", "t0 c0 free", "t0 c0 malloc_managed b0 70000000"})
    EXPECT_THROW(parse_program(line), std::runtime_error) << line;
}

TEST(Comparison, GoesOnOnlyWhileBothRunsAreInTheSameState) {
  using Kinds = std::vector<std::string>;
  const Transcript plain{"cuA:0 word=5 taken", "cuB:1 taken", "stray_output=no"};
  EXPECT_EQ(kinds_of(plain, plain), Kinds{});
  EXPECT_EQ(kinds_of(plain, {"cuA:0 word=6 taken", "cuB:0 taken", "stray_output=yes"}),
            (Kinds{"read: word -> word", "free: cuB:1 -> cuB:0"}));
  EXPECT_EQ(kinds_of(plain, {plain[0], kHung}), Kinds{"free: hung"});
  EXPECT_EQ(kinds_of(plain, {plain[0], plain[1], "died:139"}), Kinds{"exit: died:139"});
  EXPECT_EQ(kinds_of({plain[0], "cuB:700 taken"}, plain), Kinds{});  // No step was a fault.
  EXPECT_EQ(kinds_of({plain[0], kBlocked}, plain), Kinds{});
  EXPECT_EQ(kinds_of({"printf=missing taken"}, {"printf=shown taken"}), Kinds{});
}

TEST(Shrinker, KeepsOnlyTheStepsThatMatter) {
  const Program needed = parse_program("t0 c0 malloc_pitch b7 8 300\nt0 c0 destroy_pool");
  Program program = generate(3, 200, {});
  program.insert(program.begin() + 50, needed[0]);
  program.push_back(needed[1]);
  const Trial trial = [&](const Program& candidate) -> std::optional<Program> {
    if (std::count(candidate.begin(), candidate.end(), needed[0]) == 0) return std::nullopt;
    return candidate;
  };
  EXPECT_EQ(shrink(program, trial, [] { return false; }), needed);
}

TEST(Search, TakesEveryKindOfStepAndFindsNothingBetweenPlainRuns) {
  Plan plan = simulated_plan(70);
  plan.subject = plan.reference;
  const Results results = search_with("GPUSIM_DEVICES", "2", plan);
  for (const auto& [kind, finding] : results.findings) ADD_FAILURE() << kind;
  for (const auto& [where, seed] : results.early_ends) ADD_FAILURE() << where << ", seed " << seed;
  for (const StepKind& kind : step_kinds()) {
    EXPECT_EQ(results.steps_taken.contains(kind.name),
              kind.feature != Feature::kGraphs && kind.feature != Feature::kUsage)
        << kind.name;
  }
}

TEST(Search, FindsAndShrinksAFreeThatDoesNotWait) {
  Plan plan = simulated_plan(3);
  plan.steps = 100;
  Results results = search_with("GPUMEM_FREE", "deferred", plan);
  const Finding finding = results.findings["free: printf=shown -> printf=missing"];
  ASSERT_TRUE(finding.confirmed);
  EXPECT_EQ(finding.program.size(), 3U) << to_text(finding.program);  // Allocate, print and free.

  plan.only = parse_program(to_text(finding.program));
  EXPECT_EQ(search_with("GPUMEM_FREE", "deferred", plan).findings.size(), 1U);
  EXPECT_TRUE(search(plan).findings.empty());
}

TEST(Comparison, HoldsPeaksToAQuarterMoreAnd64MiB) {
  for (const std::string peak : {kCardPeak, kPinnedPeak}) {
    const auto run_with = [&](size_t bytes) {
      return Transcript(2, peak + "=" + std::to_string(bytes));
    };
    EXPECT_EQ(kinds_of(run_with(400 << 20), run_with(564 << 20)).size(), 0U);
    EXPECT_EQ(kinds_of(run_with(400 << 20), run_with((564 << 20) + 1)).size(), 1U);
  }
}

TEST(Comparison, WantsFreeMemoryBackWhereverPlainCudaGetsIt) {
  EXPECT_EQ(kinds_of({"free_change=0"}, {"free_change=-2097152"}).size(), 1U);
  EXPECT_EQ(kinds_of({"free_change=0"}, {"free_change=2097152"}).size(), 1U);
  EXPECT_EQ(kinds_of({"free_change=-2097152"}, {"free_change=0"}).size(), 0U);
  EXPECT_EQ(kinds_of({"card_now=0 pinned_now=0"}, {"card_now=9 pinned_now=9"}).size(), 0U);
}

TEST(Memory, PlainRunsAgreeAndTakeEveryUsageStep) {
  Plan plan = simulated_plan(10);
  plan.subject = plan.reference;
  plan.compare_memory();
  const Results results = search(plan);
  for (const auto& [kind, finding] : results.findings) ADD_FAILURE() << kind;
  for (const auto& [where, seed] : results.early_ends) ADD_FAILURE() << where << ", seed " << seed;
  for (const StepKind& kind : usage_steps()) EXPECT_TRUE(results.steps_taken.contains(kind.name));
}

TEST(Memory, FindsACacheThatHoldsTooMuch) {
  Plan plan = simulated_plan(1);
  plan.compare_memory();
  plan.only = parse_program(
      "t0 c0 malloc b0 160000000\nt0 c0 free b0\nt0 c0 malloc b0 268435456\nt0 c0 free b0\n"
      "t0 c0 malloc b0 420000000");
  Results results = search_with("GPUMEM_MAX_CACHED", "2G", plan);
  EXPECT_TRUE(results.findings["malloc: card_peak -> card_peak"].confirmed);
}

TEST(Memory, ACrowdedCardHasOnlyTheRoomThatItWasGiven) {
  Side side = simulated_plan(1).reference;
  side.measures_memory = true;
  side.room = 128 << 20;
  const Program program =
      parse_program("t0 c0 crowd\nt0 c0 malloc b0 134217728\nt0 c0 malloc b1 8");
  const Transcript seen = run(side, program).transcript;
  EXPECT_EQ(words_of(seen.at(1)).at(0), "cuMemAlloc:0");
  EXPECT_EQ(words_of(seen.at(2)).at(0), "cuMemAlloc:2");
}

TEST(Memory, AProgramThatIsOnlyShownIsCrowdedToo) {
  Plan plan = simulated_plan(1);
  plan.compare_memory();
  plan.room_share = 0.5;
  const Program program = parse_program("t0 c0 crowd\nt0 c0 malloc b0 268435456");
  EXPECT_EQ(words_of(run_subject(plan, program).transcript.at(1)).at(0), "cuMemAlloc:2");
}

TEST(Search, RefusesALibraryThatIsNotThere) {
  Plan plan = simulated_plan(1);
  plan.subject.library += ".missing";
  EXPECT_THROW(search(plan), std::runtime_error);
}

}  // namespace
}  // namespace gpumem::differential
