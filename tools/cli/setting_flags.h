// A flag for each setting.
#pragma once

#include <CLI/CLI.hpp>

#include "core/settings/parser.h"

namespace gpumem {

// Each flag sets its variable in this process, so it outranks the environment.
enum class Flags { kAll, kForPools };
void add_setting_flags(CLI::App& command, Flags which = Flags::kAll);

// Throws a Failure with status 78 if the settings in the environment are bad.
ParsedSettings checked_settings();

}  // namespace gpumem
