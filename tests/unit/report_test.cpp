#include "core/report/report.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>

#include "core/model/labels.h"
#include "core/os/identity.h"
#include "core/report/destination.h"
#include "tests/support/files.h"

namespace gpumem::test {
namespace {

Report busy_report(int devices) {
  MemoryReport memory;
  memory.allocations = 10'000;
  memory.hits = 9'999;
  memory.failures = memory.live_blocks = memory.reset_blocks = 1;
  for (const ReasonLabel& reason : kReasonLabels) {
    memory.free_modes.push_back({std::string(reason.mode), "", std::string(reason.label.text), 1});
  }
  Report report;
  report.devices.assign(devices, memory);
  report.pinned = memory;
  return report;
}

TEST(Report, TextLeadsWithTheHitRateAndNeverRoundsItUpToAll) {
  EXPECT_TRUE(to_text(busy_report(1)).starts_with("gpumem: 99.9% of 10,000 allocations"));
}

TEST(Report, TextFitsOneScreenWithUpToEightDevices) {
  for (const int devices : {1, 2, 8}) {
    const std::string text = to_text(busy_report(devices));
    EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 25) << text;
  }
}

TEST(Report, JsonSurvivesANameThatIsNotUtf8) {
  Report report;
  report.program = "a\"\xff";
  Outcome outcome;
  outcome.report = to_json_text(report);
  EXPECT_EQ(outcome.text("/program"), "a\"\uFFFD");
}

TEST(Report, PathPlaceholdersAreFilledIn) {
  setenv("RANK", "7", 1);
  note_rank();
  EXPECT_EQ(expand_path("/%r-%p-%h-%%r-%x%"),
            "/7-" + std::to_string(getpid()) + "-" + host_name() + "-%r-%x%");
  EXPECT_EQ(expand_path("a.b/c"), std::filesystem::current_path() / "a.b/c.rank7");
  unsetenv("RANK");
  note_rank();
  EXPECT_EQ(expand_path("/a.json"), "/a.json");
}

}  // namespace
}  // namespace gpumem::test
