#include "core/settings/table.h"

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/settings/values.h"

namespace gpumem {
namespace {

using Text = std::string_view;

// In the order of their enums.
constexpr std::array<Text, 4> kFreeModes{"auto", "sync", "event", "deferred"};
constexpr std::array<Text, 3> kFills{"off", "zero", "poison"};
constexpr std::array<Text, 2> kFormats{"text", "json"};

bool means_off(Text text) {
  const std::string word = lower_case(text);
  return parse_switch(text) == false || word == "none" || word == "never";
}

template <bool Settings::*kField>
constexpr Option switch_option(Text variable, Text meaning) {
  return {variable, "0 or 1", meaning,
          [](Text text, Settings& settings) {
            const std::optional<bool> value = parse_switch(text);
            if (value) settings.*kField = *value;
            return value.has_value();
          },
          [](const Settings& settings) { return std::string(settings.*kField ? "1" : "0"); }};
}

template <auto kField, const auto& kNames>
constexpr Option choice_option(Text variable, Text accepts, Text meaning) {
  return {variable,
          accepts,
          meaning,
          [](Text text, Settings& settings) {
            const std::string word = means_off(text) ? "off" : lower_case(text);
            const auto found = std::find(kNames.begin(), kNames.end(), word);
            if (found == kNames.end()) return false;
            using Enum = std::remove_reference_t<decltype(settings.*kField)>;
            settings.*kField = static_cast<Enum>(found - kNames.begin());
            return true;
          },
          [](const Settings& settings) {
            return std::string(kNames[static_cast<size_t>(settings.*kField)]);
          },
          kNames};
}

bool parse_max_cached(Text text, Settings& settings) {
  settings.max_cached = parse_amount(text);
  return settings.max_cached || lower_case(text) == "auto";
}

// Zero is refused: it means "no limit" to some and "no memory" to others.
bool parse_limit(Text text, Settings& settings) {
  settings.limit = parse_amount(text);
  return settings.limit ? settings.limit->of(size_t{1} << 40) > 0 : means_off(text);
}

bool parse_spill(Text text, Settings& settings) {
  settings.spill = parse_size(text).value_or(0);
  return settings.spill >= 2 * kMiB || means_off(text);
}

// Zero is refused: it means "never" to some and "at once" to others.
bool parse_idle_release(Text text, Settings& settings) {
  if (text != "1" && parse_switch(text) == true) return true;
  settings.idle_release = parse_duration(text);
  return settings.idle_release ? settings.idle_release->count() > 0 : means_off(text);
}

bool parse_report_interval(Text text, Settings& settings) {
  settings.report_interval = parse_duration(text);
  if (settings.report_interval && settings.report_interval->count() > 0) return true;
  settings.report_interval.reset();
  return means_off(text);
}

// "1" is refused: whoever sets that wants a trace, but not in a file of that name.
bool parse_trace(Text text, Settings& settings) {
  settings.trace = means_off(text) ? "" : text;
  return parse_switch(text) != true;
}

bool parse_trace_max(Text text, Settings& settings) {
  settings.trace_max = parse_size(text).value_or(0);
  return settings.trace_max >= 4096;
}

bool parse_report(Text text, Settings& settings) {
  if (means_off(text)) {
    settings.report = {ReportTarget::Kind::kOff, ""};
  } else if (parse_switch(text) == true || lower_case(text) == "stderr") {
    settings.report = {ReportTarget::Kind::kStderr, ""};
  } else if (lower_case(text) == "stdout" || text == "-") {
    settings.report = {ReportTarget::Kind::kStdout, ""};
  } else {
    settings.report = {ReportTarget::Kind::kFile, std::string(text)};
  }
  return true;
}

std::string show_report(const Settings& settings) {
  if (settings.report.kind == ReportTarget::Kind::kFile) return settings.report.path;
  if (settings.report.kind == ReportTarget::Kind::kStdout) return "stdout";
  return settings.report.kind == ReportTarget::Kind::kOff ? "off" : "stderr";
}

template <typename Value>
std::string show_or(const std::optional<Value>& value, const char* absent) {
  return value ? canonical(*value) : absent;
}

constexpr std::array kOptions{
    switch_option<&Settings::use_pool>(
        "GPUMEM_USE_POOL", "Pool device memory. 0 forwards every call and only measures."),
    switch_option<&Settings::use_async>(
        "GPUMEM_USE_ASYNC", "Serve all device memory from the driver's own pool instead."),
    switch_option<&Settings::use_vmm>("GPUMEM_USE_VMM", "Serve cudaMalloc from the arena too."),
    switch_option<&Settings::use_pinned_pool>("GPUMEM_USE_PINNED_POOL",
                                              "Cache pinned host memory."),
    choice_option<&Settings::free_mode, kFreeModes>("GPUMEM_FREE", "auto, sync, event or deferred",
                                                    "How cudaFree waits for the device."),
    Option{"GPUMEM_MAX_CACHED", "a size such as 2G, a percentage such as 10%, or auto",
           "Most idle bytes kept on a device.", parse_max_cached,
           [](const Settings& settings) { return show_or(settings.max_cached, "auto"); }},
    Option{"GPUMEM_LIMIT", "a size above 0 such as 8G, a percentage such as 50%, or none",
           "Most that the process may allocate on a device.", parse_limit,
           [](const Settings& settings) { return show_or(settings.limit, "none"); }},
    Option{"GPUMEM_SPILL", "a size of 2M or more such as 16G, or off",
           "Most host memory to use for what does not fit on the card.", parse_spill,
           [](const Settings& settings) {
             return settings.spill == 0 ? "off" : canonical(Amount{settings.spill, {}});
           }},
    Option{"GPUMEM_IDLE_RELEASE", "a time above 0 such as 5s or 200ms, or off",
           "Hand back what has lain unused for this long.", parse_idle_release,
           [](const Settings& settings) { return show_or(settings.idle_release, "off"); }},
    choice_option<&Settings::fill, kFills>("GPUMEM_FILL", "off, zero or poison",
                                           "Set every byte of a new block to 0 or 0xFF."),
    Option{"GPUMEM_REPORT", "stderr, stdout, off or a path",
           "Where the report goes at exit. With gpumem run, a .html path gets the page.",
           parse_report, show_report},
    choice_option<&Settings::report_format, kFormats>(
        "GPUMEM_REPORT_FORMAT", "text or json", "The report's format. A .json path implies json."),
    Option{"GPUMEM_REPORT_INTERVAL", "a time above 0 such as 10s, or off",
           "Also write the report this often, for programs that never exit.", parse_report_interval,
           [](const Settings& settings) { return show_or(settings.report_interval, "off"); }},
    switch_option<&Settings::backtrace>("GPUMEM_BACKTRACE", "Record the call site of each block."),
    Option{
        "GPUMEM_TRACE", "a path, or none", "Write every call to this file.", parse_trace,
        [](const Settings& settings) { return settings.trace.empty() ? "none" : settings.trace; }},
    Option{"GPUMEM_TRACE_MAX", "a size of 4K or more", "The most that the trace may take.",
           parse_trace_max,
           [](const Settings& settings) {
             return canonical(Amount{settings.trace_max, {}});
           }},
    switch_option<&Settings::trace_roll>("GPUMEM_TRACE_ROLL",
                                         "At that size, drop the trace's oldest events and go on."),
};

}  // namespace

std::string Option::flag() const {
  std::string name = "--" + lower_case(variable.substr(kVariablePrefix.size()));
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

std::span<const Option> options() { return kOptions; }

std::string_view name_of(FreeMode mode) { return kFreeModes[static_cast<size_t>(mode)]; }

}  // namespace gpumem
