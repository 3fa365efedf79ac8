// A flag for each setting.
#pragma once

#include <map>

#include "core/settings/parser.h"
#include "tools/cli/command.h"

namespace gpumem {

// Each flag sets its variable in this process, so it outranks the environment.
enum class Flags { kAll, kForPools };
void add_setting_flags(Command& command, Flags which = Flags::kAll);

// Throws a Failure with status 78 if the settings in the environment are bad.
ParsedSettings checked_settings();

// Variables that unset all the settings for the pools.
std::map<std::string, std::string> without_settings();
bool backend_is_given();

// For a row of a table: the given settings and `more`.
std::string label_with(const std::string& more);

}  // namespace gpumem
