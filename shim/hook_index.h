// Finds rows of the table of driver functions. It takes no lock, and works before any constructor.
#pragma once

#include <span>
#include <string_view>

#include "shim/hook.h"

namespace gpumem {

// Null if the table lacks the symbol.
const Hook* row_exported_as(std::string_view symbol);

// Every version and variant of the function that cuGetProcAddress knows as `name`.
std::span<const Hook* const> rows_named(std::string_view name);

}  // namespace gpumem
