// Values as people type them, and their canonical spelling. A parser gives nothing for bad text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/settings/settings.h"

namespace gpumem {

// Without the spaces, line ends and quotes around it.
std::string_view unwrap(std::string_view text);

std::optional<bool> parse_switch(std::string_view text);
std::optional<size_t> parse_size(std::string_view text);
std::optional<Amount> parse_amount(std::string_view text);
std::optional<Duration> parse_duration(std::string_view text);

// What the ending of a file's name asks for: "html", "perfetto", "json", "rmm" or else "text".
std::string format_implied_by(const std::string& path);

std::string canonical(const Amount& amount);
std::string canonical(Duration duration);

}  // namespace gpumem
