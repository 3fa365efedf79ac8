// A file that the command writes.
#pragma once

#include <cstdio>
#include <string>

#include "core/base/function_ref.h"

namespace gpumem {

// Which files are backed up as NAME.prev before they are replaced. In "-o run.*", the shell has
// made the first input the output.
enum class Keep { kRecordings, kReportsToo, kAnyFile };

// To stdout if the path is empty, "-" or "stdout". A file is replaced only once its new contents
// are complete, and keeps its mode. Throws a Failure, also if the file is a program.
void write_output(const std::string& path, FunctionRef<void(std::FILE*)> write,
                  Keep keep = Keep::kRecordings);
void write_output(const std::string& path, const std::string& text);

}  // namespace gpumem
