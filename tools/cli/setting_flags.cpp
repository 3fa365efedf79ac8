#include "tools/cli/setting_flags.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <set>

#include "core/base/text.h"
#include "core/os/output.h"
#include "core/report/destination.h"
#include "core/settings/table.h"
#include "tools/cli/failure.h"

namespace gpumem {
namespace {

std::string given_value(const Option& option) {
  const char* value = std::getenv(std::string(option.variable).c_str());
  return value == nullptr ? "" : value;
}

}  // namespace

void add_setting_flags(Command& command, Flags which) {
  for (const Option& option : options()) {
    if (which == Flags::kForPools && option.is_about_output()) continue;
    const auto set = [&option](const std::string& value) {
      const bool is_bare = value.empty() && option.is_switch();
      setenv(std::string(option.variable).c_str(), is_bare ? "1" : value.c_str(), 1);
    };
    command.flags.push_back({option.flag().substr(2),
                             fmt::format("{}\n      {}: {} [{}]", option.meaning, option.variable,
                                         option.accepts, option.show(Settings())),
                             set,
                             option.is_switch() ? Flag::Takes::kSwitch : Flag::Takes::kValue,
                             0,
                             {option.choices.begin(), option.choices.end()},
                             true});
  }
}

ParsedSettings checked_settings() {
  ParsedSettings parsed = parse_settings(environ);
  if (const auto danger = danger_in_writing(parsed.settings)) parsed.errors.push_back(*danger);
  if (parsed.errors.empty()) return parsed;
  for (const std::string& warning : parsed.warnings) warn(warning);
  throw Failure(parsed.refusal(), kBadSettingsStatus);
}

std::map<std::string, std::string> without_settings() {
  std::map<std::string, std::string> variables;
  for (const Option& option : options()) {
    if (!option.is_about_output()) variables.emplace(option.variable, "");
  }
  return variables;
}

bool backend_is_given() {
  return std::ranges::any_of(options(), [](const Option& option) {
    return option.chooses_backend() && !given_value(option).empty();
  });
}

// The report's settings are left out, since the commands that label a run make their own.
std::string label_with(const std::string& more) {
  std::set<std::string> given;
  bool is_new = !more.empty();
  for (const Option& option : options()) {
    const std::string start = std::string(option.variable) + "=";
    const std::string setting = start + printable(given_value(option));
    if (setting == start || start.starts_with("GPUMEM_REPORT")) continue;
    is_new &= setting != more;
    if (setting == more || !more.starts_with(start)) given.insert(setting);
  }
  std::vector<std::string> settings(given.begin(), given.end());
  if (is_new) settings.push_back(more);
  return settings.empty() ? "gpumem's defaults" : join(settings, " ");
}

}  // namespace gpumem
