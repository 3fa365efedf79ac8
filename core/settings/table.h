// The one table of settings. Parsing, `gpumem config`, the flags and the docs' table come from it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/settings/settings.h"

namespace gpumem {

inline constexpr std::string_view kVariablePrefix = "GPUMEM_";

struct Option {
  std::string_view variable;
  std::string_view accepts;
  std::string_view meaning;
  bool (*parse)(std::string_view text, Settings& settings);  // False for bad text.
  std::string (*show)(const Settings& settings);             // What parses to the same value.

  std::span<const std::string_view> choices{};  // Its words, if it takes nothing else.

  bool is_switch() const { return accepts == "0 or 1"; }
  bool chooses_backend() const { return variable.starts_with("GPUMEM_USE_"); }
  bool is_about_output() const {
    return variable.starts_with("GPUMEM_REPORT") || variable.starts_with("GPUMEM_TRACE") ||
           variable == "GPUMEM_BACKTRACE";
  }
  std::string flag() const;  // "--use-pool" for GPUMEM_USE_POOL.
};

std::span<const Option> options();

std::string_view name_of(FreeMode mode);

}  // namespace gpumem
