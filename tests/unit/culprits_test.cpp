// Which rows a ranking has, and which frames each shows.
#include "core/stacks/culprits.h"

#include <gtest/gtest.h>

#include <random>
#include <regex>
#include <sstream>

#include "core/stacks/top_sites.h"

namespace gpumem::test {
namespace {

using Rows = std::vector<std::string>;

// Each word is a function, innermost first. One that begins with '_' is a framework's.
CallSite site_with(uint64_t live_bytes, const std::string& words) {
  CallSite site{{.calls = 1, .live_bytes = live_bytes}, {}};
  std::istringstream input(words);
  for (std::string word; input >> word;)
    site.stack.push_back(
        {"", 0, 0, word, word[0] == '_' ? "/site-packages/torch/a.py" : "a.py", 1, "python"});
  return site;
}

Rows rows_of(const std::vector<CallSite>& sites, size_t count = 5) {
  Rows rows;
  for (const auto& [amount, frames] : Culprits(sites).ranked_by(&SiteUsage::live_bytes, count))
    rows.push_back(std::to_string(amount) + " " +
                   std::regex_replace(frames, std::regex(R"( \(a.py:1\))"), ""));
  return rows;
}

TEST(Culprits, LinesBehindTheSameWrappersGetARowEach) {
  EXPECT_EQ(rows_of({site_with(9, "a b c guilty main"), site_with(2, "a b c small main"),
                     site_with(0, "a b c innocent main")}),
            (Rows{"9 a < b < c < guilty", "2 a < b < c < small"}));
}

TEST(Culprits, WrappersThatForkAreFollowedToTheLine) {
  EXPECT_EQ(rows_of({site_with(9, "a matrix c d e f g guilty main"),
                     site_with(1, "a matrix c d e f g innocent main"),
                     site_with(5, "a vector other main")}),
            (Rows{"9 a < matrix < ... < g < guilty", "5 a < vector < other",
                  "1 a < matrix < ... < g < innocent"}));
}

TEST(Culprits, CallerOfWrappersThatNothingElseCallsIsShown) {
  EXPECT_EQ(rows_of({site_with(9, "a b c guilty run main"), site_with(0, "elsewhere run main")}),
            Rows{"9 a < b < c < guilty"});
  EXPECT_EQ(rows_of({site_with(9, "a b c guilty")}), Rows{"9 a < b < c < guilty"});
}

TEST(Culprits, FrameworksFramesNeitherShowNorPartALine) {
  EXPECT_EQ(rows_of({site_with(4, "_mm _call guilty main"), site_with(4, "_add guilty main"),
                     site_with(5, "_mm _call innocent main")}),
            (Rows{"8 guilty < main", "5 innocent < main"}));
  EXPECT_EQ(rows_of({site_with(4, "_mm _call")}), Rows{"4 _mm < _call"});
}

TEST(Culprits, LineThatIsReachedInManyWaysStaysOneRow) {
  std::vector<CallSite> sites{site_with(10, "single main")};
  for (int way = 0; way < 30; ++way)
    sites.push_back(site_with(1, "line way" + std::to_string(way)));
  EXPECT_EQ(rows_of(sites), (Rows{"30 line < way0 and 29 other callers", "10 single < main"}));
}

TEST(Culprits, GuiltyLineBehindManyWrappersOutlastsTheJoiningOfManySites) {
  StackTable table;
  std::vector<UsedSite> used;
  std::string wrappers;
  for (int i = 0; i < 40; ++i) wrappers += " w" + std::to_string(i);
  for (int i = 0; i < 400; ++i) {
    // The guilty line's sites are each smaller than any other.
    const std::string number = std::to_string(i);
    std::string words = "_op" + number;
    words.append(wrappers).append(i < 200 ? " guilty way" : " line").append(number);
    const CallSite site = site_with(i < 200 ? 1 : 2, words);
    std::vector<uint32_t> frames;
    for (const Frame& frame : site.stack) frames.push_back(table.add_frame(frame));
    used.push_back({site.usage, table.add_site(frames)});
  }
  const std::vector<CallSite> top = top_sites(table, used);
  EXPECT_LT(top.size(), 200);
  const Rows rows = rows_of(top, 2);
  EXPECT_EQ(rows.at(1), "200 w0 < ... < w39 < guilty");
}

TEST(Culprits, JoinedSitesKeepTheProgramsNativeFramesAsWholeOnesDo) {
  StackTable table;
  std::vector<UsedSite> used;
  for (int i = 0; i < 100; ++i) {
    const CallSite site = site_with(1, "_op" + std::to_string(i) + " line");
    const std::array frames{table.add_frame({"/mine.so", 0, 1, "", "", 0}),
                            table.add_frame(site.stack[0]), table.add_frame(site.stack[1])};
    used.push_back({site.usage, table.add_site(frames)});
  }
  for (const CallSite& site : top_sites(table, used))
    EXPECT_EQ(site.stack.at(0).module, "/mine.so");
}

TEST(Culprits, RowsOfRandomSitesAddUpToAllBytes) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<CallSite> sites;
    uint64_t left = 0;
    for (size_t count = random() % 20; sites.size() < count;) {
      std::string words;
      for (size_t depth = random() % 10; depth > 0; --depth)
        words += std::to_string(random() % 3) + " ";
      left +=
          sites.emplace_back(site_with(random() % 4 * (random() % 100), words)).usage.live_bytes;
    }
    for (const Culprits::Row& row : Culprits(sites).ranked_by(&SiteUsage::live_bytes, 100))
      left -= row.amount;
    ASSERT_EQ(left, 0);
  }
}

TEST(Frame, LongNameIsCutBetweenCharacters) {
  std::string name;
  for (int i = 0; i < 40; ++i) name += "語";
  EXPECT_EQ(site_with(0, name).stack[0].text(), name.substr(0, 69) + "... (a.py:1)");
}

}  // namespace
}  // namespace gpumem::test
