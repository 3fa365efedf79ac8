#include "core/settings/parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "core/base/text.h"
#include "core/os/limits.h"
#include "core/os/run_link.h"
#include "core/settings/table.h"
#include "core/settings/values.h"

namespace gpumem {
namespace {

// The settings that the user gave, by variable. Only these can contradict each other.
using Given = std::map<std::string_view, const Option*>;

// Many would leave out the USE_.
std::string suggestion_for(std::string_view name) {
  std::vector<std::string> spellings;
  for (const Option& option : options()) {
    spellings.push_back(lower_case(option.variable.substr(kVariablePrefix.size())));
    spellings.push_back(spellings.back().substr(option.chooses_backend() ? 4 : 0));
  }
  const std::optional<size_t> near =
      nearest(lower_case(name.substr(kVariablePrefix.size())), spellings);
  return near ? fmt::format("Did you mean {}?", options()[*near / 2].variable)
              : "`gpumem config` lists the settings.";
}

void read_variable(std::string_view name, std::string_view text, ParsedSettings& parsed,
                   Given& given) {
  const auto option = std::find_if(options().begin(), options().end(),
                                   [&](const Option& known) { return known.variable == name; });
  if (name == kRunVariable) return;
  if (option == options().end()) {
    parsed.warnings.push_back(
        fmt::format("{} is not a setting and is ignored. {}", name, suggestion_for(name)));
  } else if (text.empty() || given.contains(name)) {
    return;  // As with getenv, the first of two entries counts.
  } else if (option->parse(text, parsed.settings)) {
    given[option->variable] = &*option;
  } else {
    parsed.errors.push_back(
        fmt::format("{}={} is not understood: use {}.", name, text, option->accepts));
  }
}

void let_defaults_give_way(Settings& settings, const Given& given) {
  if (settings.use_async && !given.contains("GPUMEM_USE_POOL")) settings.use_pool = false;
  if (!settings.use_pool && !given.contains("GPUMEM_USE_PINNED_POOL")) {
    settings.use_pinned_pool = false;
  }
  if (settings.forwards_all() && !given.contains("GPUMEM_IDLE_RELEASE")) {
    settings.idle_release.reset();
  }
  if (!given.contains("GPUMEM_REPORT_FORMAT") &&
      lower_case(settings.report.path).ends_with(".json")) {
    settings.report_format = ReportFormat::kJson;
  }
}

void find_contradictions(ParsedSettings& parsed, const Given& given) {
  const Settings& s = parsed.settings;
  const auto check = [&](bool clash, std::string_view a, std::string_view b, const char* reason) {
    if (!clash || !given.contains(a) || !given.contains(b)) return;
    parsed.errors.push_back(fmt::format("{}={} contradicts {}={}: {}. Unset one of them.", a,
                                        given.at(a)->show(s), b, given.at(b)->show(s), reason));
  };
  const bool forwards = s.forwards_all();
  check(s.use_async && s.use_pool, "GPUMEM_USE_ASYNC", "GPUMEM_USE_POOL",
        "the driver's pool replaces gpumem's");
  check(s.use_async && s.use_vmm, "GPUMEM_USE_ASYNC", "GPUMEM_USE_VMM",
        "cudaMalloc is served by the driver's pool or by the arena, not both");
  check(!s.use_pool && s.use_vmm, "GPUMEM_USE_POOL", "GPUMEM_USE_VMM",
        "the arena is one of gpumem's pools");
  check(!s.use_pool && s.use_pinned_pool, "GPUMEM_USE_POOL", "GPUMEM_USE_PINNED_POOL",
        "the pinned cache is one of gpumem's pools");
  check(forwards && (s.free_mode == FreeMode::kEvent || s.free_mode == FreeMode::kDeferred),
        "GPUMEM_USE_POOL", "GPUMEM_FREE", "without a pool every cudaFree waits in the driver");
  check(forwards && s.max_cached && s.max_cached->of(size_t{1} << 40) > 0, "GPUMEM_USE_POOL",
        "GPUMEM_MAX_CACHED", "without a pool nothing is cached");
  check(forwards && s.idle_release, "GPUMEM_USE_POOL", "GPUMEM_IDLE_RELEASE",
        "without a pool nothing lies idle");
  check(s.spill > 0 && !s.use_pool, s.use_async ? "GPUMEM_USE_ASYNC" : "GPUMEM_USE_POOL",
        "GPUMEM_SPILL", "only gpumem's own pools can spill");
  if (const size_t most = s.spill > 0 ? std::min(host_memory_bytes(), container_memory_bytes()) : 0;
      s.spill > most) {
    parsed.errors.push_back(fmt::format("GPUMEM_SPILL={} is more than the {} that the {} has.",
                                        readable_bytes(s.spill), readable_bytes(most),
                                        most < host_memory_bytes() ? "container" : "host"));
  }
  check(s.report.kind == ReportTarget::Kind::kOff && s.report_interval, "GPUMEM_REPORT",
        "GPUMEM_REPORT_INTERVAL", "there is no report to write");
  using Path = std::filesystem::path;
  check(!s.trace.empty() &&
            Path(s.trace).lexically_normal() == Path(s.report.path).lexically_normal(),
        "GPUMEM_REPORT", "GPUMEM_TRACE", "they need a file each");
}

void find_doubts(ParsedSettings& parsed, const Given& given) {
  const Settings& s = parsed.settings;
  const std::string format =
      given.contains("GPUMEM_REPORT_FORMAT") ? "" : format_implied_by(s.report.path);
  if (format == "html")
    parsed.warnings.push_back(printable(s.report.path) +
                              " gets text, unless `gpumem run` starts the program.");
  if (format == "perfetto" || format == "rmm") {
    parsed.warnings.push_back(printable(s.report.path) +
                              " gets the report, which has no events. For that format, set "
                              "GPUMEM_TRACE and convert the trace with `gpumem report`.");
  }
  if (s.trace_roll && s.trace.empty())
    parsed.warnings.emplace_back("GPUMEM_TRACE_ROLL=1 does nothing without GPUMEM_TRACE.");
}

}  // namespace

std::vector<std::string> canonical_environment(const Settings& settings) {
  std::vector<std::string> entries;
  for (const Option& option : options()) {
    // With the driver's pool and the pinned cache, either value would contradict one of them.
    const bool unset =
        option.variable == "GPUMEM_USE_POOL" && settings.use_async && settings.use_pinned_pool;
    entries.push_back(fmt::format("{}={}", option.variable, unset ? "" : option.show(settings)));
  }
  return entries;
}

std::string ParsedSettings::refusal() const {
  return errors.size() == 1 ? errors[0] : "bad settings:\n  " + join(errors, "\n  ");
}

ParsedSettings parse_settings(const char* const* environment) {
  ParsedSettings parsed;
  Given given;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const size_t equals = entry.find('=');
    const std::string prefix = lower_case(entry.substr(0, kVariablePrefix.size()));
    if (equals == std::string_view::npos || prefix != lower_case(kVariablePrefix)) continue;
    read_variable(entry.substr(0, equals), unwrap(entry.substr(equals + 1)), parsed, given);
  }
  let_defaults_give_way(parsed.settings, given);
  find_contradictions(parsed, given);
  find_doubts(parsed, given);
  return parsed;
}

}  // namespace gpumem
