#include "core/settings/parser.h"

#include <gtest/gtest.h>

#include <set>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/settings/table.h"
#include "tests/support/files.h"

namespace gpumem::test {
namespace {

ParsedSettings parse(const Environment& entries) {
  std::vector<const char*> pointers;
  for (const std::string& entry : entries) pointers.push_back(entry.c_str());
  pointers.push_back(nullptr);
  return parse_settings(pointers.data());
}

std::string canonical_value(const std::string& variable, const std::string& typed) {
  const ParsedSettings parsed = parse({variable + "=" + typed});
  if (!parsed.errors.empty()) return "refused";
  for (const std::string& entry : canonical_environment(parsed.settings)) {
    if (entry.starts_with(variable + "=")) return entry.substr(variable.size() + 1);
  }
  return "missing";
}

struct Spellings {
  const char* variable;
  const char* canonical;
  std::vector<std::string> typed;
};

TEST(Settings, ValuesAreReadAsPeopleTypeThem) {
  const std::vector<Spellings> all{
      {"USE_VMM", "1", {"1", "true", "YES", "On", " 1 ", "\"true\"", "'1'", "1\r", "\" yes \"\r"}},
      {"USE_VMM", "0", {"0", "False", "no", "OFF", "", "\"\"", " "}},
      {"USE_VMM", "refused", {"2", "enable", "1 1", "\"1", "tru", "1|true"}},
      {"FREE", "deferred", {"deferred", "DEFERRED", " Deferred\r"}},
      {"FREE", "refused", {"off", "async", "1"}},
      {"MAX_CACHED", "2GiB", {"2G", "2 GiB", "2gb", "2048M", "2147483648", "2.0 g", "2Gi"}},
      {"MAX_CACHED", "1536MiB", {"1.5g"}},
      {"MAX_CACHED", "0", {"0", "0G"}},
      {"MAX_CACHED", "12.5%", {"12.5%", "12.50 %"}},
      {"MAX_CACHED",
       "refused",
       {"-1", "1,5G", "101%", "2X", "G", "1e9", "0.5", "nan", "99999999T", "1.2.3", "off"}},
      {"LIMIT", "none", {"none", "off"}},
      {"LIMIT", "refused", {"0", "0%"}},
      {"IDLE_RELEASE", "90s", {"90", "90s", "1.5 min", "90000ms", "90 Seconds"}},
      {"IDLE_RELEASE", "off", {"off", "never", "false"}},
      {"IDLE_RELEASE", "refused", {"0", "-5s", "5 days", "0.1ms"}},
      {"FILL", "off", {"off", "0", "none"}},
      {"FILL", "refused", {"1", "random"}},
      {"TRACE", "refused", {"1", "yes"}},
      {"TRACE_MAX", "refused", {"100", "10%"}},
      {"REPORT_INTERVAL", "off", {"0", "off"}},
      {"REPORT", "off", {"off", "0", "NO"}},
      {"REPORT", "stderr", {"STDERR", "1"}},
      {"REPORT", "My Reports/%p.txt", {"'My Reports/%p.txt'\r"}}};
  for (const Spellings& each : all) {
    for (const std::string& typed : each.typed) {
      EXPECT_EQ(canonical_value(std::string("GPUMEM_") + each.variable, typed), each.canonical)
          << each.variable << "=" << typed;
    }
  }
}

TEST(Settings, EveryPairIsAcceptedOrRefusedAsDocumented) {
  const Environment values{
      "USE_POOL=0",         "USE_POOL=1",         "USE_ASYNC=0",        "USE_ASYNC=1",
      "USE_VMM=0",          "USE_VMM=1",          "USE_PINNED_POOL=0",  "USE_PINNED_POOL=1",
      "FREE=auto",          "FREE=sync",          "FREE=event",         "FREE=deferred",
      "MAX_CACHED=0",       "MAX_CACHED=1GiB",    "LIMIT=1GiB",         "IDLE_RELEASE=1s",
      "IDLE_RELEASE=off",   "FILL=zero",          "REPORT=off",         "REPORT=a.json",
      "REPORT_FORMAT=text", "REPORT_FORMAT=json", "REPORT_INTERVAL=1s", "REPORT_INTERVAL=off",
      "BACKTRACE=1",        "TRACE=a.json",       "TRACE=none",         "TRACE_MAX=1MiB"};
  const std::set<std::set<std::string>> contradictions{
      {"USE_ASYNC=1", "USE_POOL=1"},        {"USE_ASYNC=1", "USE_VMM=1"},
      {"USE_POOL=0", "USE_VMM=1"},          {"USE_POOL=0", "USE_PINNED_POOL=1"},
      {"USE_POOL=0", "FREE=event"},         {"USE_POOL=0", "FREE=deferred"},
      {"USE_POOL=0", "MAX_CACHED=1GiB"},    {"USE_POOL=0", "IDLE_RELEASE=1s"},
      {"REPORT=off", "REPORT_INTERVAL=1s"}, {"REPORT=a.json", "TRACE=a.json"}};
  for (const std::string& a : values) {
    for (const std::string& b : values) {
      if (a.substr(0, a.find('=')) == b.substr(0, b.find('='))) continue;
      SCOPED_TRACE(testing::Message() << a << " " << b);
      const ParsedSettings parsed = parse({"GPUMEM_" + a, "GPUMEM_" + b});
      ASSERT_EQ(parsed.errors.size(), contradictions.count({a, b}));
      if (parsed.errors.empty()) {
        const Environment canonical = canonical_environment(parsed.settings);
        EXPECT_TRUE(parse(canonical).errors.empty());
        EXPECT_EQ(canonical_environment(parse(canonical).settings), canonical);
      } else {
        EXPECT_TRUE(parsed.refusal().find(a) != std::string::npos &&
                    parsed.refusal().find(b) != std::string::npos);
      }
    }
  }
}

TEST(Settings, DefaultsGiveWay) {
  EXPECT_FALSE(parse({"GPUMEM_USE_ASYNC=1"}).settings.forwards_all());
  EXPECT_FALSE(parse({"GPUMEM_USE_POOL=0"}).settings.use_pinned_pool);
  EXPECT_TRUE(
      parse({"GPUMEM_USE_POOL=0", "GPUMEM_USE_ASYNC=1", "GPUMEM_FREE=event"}).errors.empty());
  EXPECT_EQ(parse({"GPUMEM_REPORT=a.JSON"}).settings.report_format, ReportFormat::kJson);
  EXPECT_EQ(parse({"GPUMEM_REPORT=a.json", "GPUMEM_REPORT_FORMAT=text"}).settings.report_format,
            ReportFormat::kText);
}

TEST(Settings, OneMessageNamesEveryFault) {
  const std::string message =
      parse({"GPUMEM_USE_ASYNC=1", "GPUMEM_USE_POOL=1", "GPUMEM_USE_VMM=1", "GPUMEM_LIMIT=lots"})
          .refusal();
  for (const char* part :
       {"USE_ASYNC", "USE_POOL", "USE_VMM", "LIMIT=lots", "such as 8G", "Unset"}) {
    EXPECT_NE(message.find(part), std::string::npos) << message;
  }
}

TEST(Settings, UnknownNameGetsTheNearestRealOne) {
  for (const auto& [typed, meant] : {std::pair{"GPUMEM_USE_ASNYC", "GPUMEM_USE_ASYNC?"},
                                     {"GPUMEM_VMM", "GPUMEM_USE_VMM?"},
                                     {"gpumem_limit", "GPUMEM_LIMIT?"},
                                     {"GPUMEM_MAX_CACHE", "GPUMEM_MAX_CACHED?"}}) {
    const ParsedSettings parsed = parse({std::string(typed) + "=1", "OTHER=1"});
    EXPECT_TRUE(parsed.errors.empty());
    EXPECT_TRUE(join(parsed.warnings, "").ends_with(meant)) << typed;
  }
}

TEST(Settings, DocsHaveARowForEachOption) {
  const std::string page = contents_of(GPUMEM_SOURCE_DIR "/docs/settings.md");
  std::string table;
  for (const Option& option : options()) {
    table += join({"| `" + std::string(option.variable) + "`", "`" + option.show(Settings()) + "`",
                   std::string(option.accepts), std::string(option.meaning) + " |\n"},
                  " | ");
  }
  EXPECT_NE(page.find("---|\n" + table + "\n"), std::string::npos) << "The table should be:\n"
                                                                   << table;
}

}  // namespace
}  // namespace gpumem::test
