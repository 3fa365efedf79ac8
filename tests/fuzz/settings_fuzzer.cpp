// Any environment is either refused with a message, or has a canonical form that means the same.
#include <cstdint>
#include <cstdlib>
#include <sstream>

#include "core/settings/parser.h"
#include "core/settings/table.h"

namespace {

gpumem::ParsedSettings parse(const std::vector<std::string>& entries) {
  std::vector<const char*> pointers;
  pointers.reserve(entries.size() + 1);
  for (const std::string& entry : entries) pointers.push_back(entry.c_str());
  pointers.push_back(nullptr);
  return gpumem::parse_settings(pointers.data());
}

}  // namespace

// Each line is one variable. Its first byte picks a real name, or leaves the name to the line.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::istringstream lines(std::string(reinterpret_cast<const char*>(data), size));
  std::vector<std::string> entries;
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    const size_t choice = static_cast<uint8_t>(line[0]) % (gpumem::options().size() + 1);
    const bool real = choice < gpumem::options().size();
    entries.push_back((real ? std::string(gpumem::options()[choice].variable) + "=" : "GPUMEM_") +
                      line.substr(1));
  }
  const gpumem::ParsedSettings first = parse(entries);
  if (!first.errors.empty()) return first.refusal().empty() ? (std::abort(), 0) : 0;
  const std::vector<std::string> canonical = gpumem::canonical_environment(first.settings);
  const gpumem::ParsedSettings second = parse(canonical);
  if (!second.errors.empty() || gpumem::canonical_environment(second.settings) != canonical)
    std::abort();
  return 0;
}
