// Turns the environment into settings, and settings back into an environment.
#pragma once

#include <string>
#include <vector>

#include "core/settings/settings.h"

namespace gpumem {

struct ParsedSettings {
  Settings settings;
  std::vector<std::string> errors;  // If there are any, `settings` must not be used.
  std::vector<std::string> warnings;

  // All the errors as one message.
  std::string refusal() const;
};

// NAME=VALUE for every setting, such that parsing it gives these settings again.
std::vector<std::string> canonical_environment(const Settings& settings);

// Reads a null-terminated array of NAME=VALUE, such as `environ`.
ParsedSettings parse_settings(const char* const* environment);

}  // namespace gpumem
