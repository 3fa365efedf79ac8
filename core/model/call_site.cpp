#include "core/model/call_site.h"

#include <fmt/format.h>

#include <map>

#include "core/base/text.h"

namespace gpumem {
namespace {

constexpr size_t kLongestFunction = 70;

std::string base_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

void SiteUsage::add(const SiteUsage& other) {
  using U = SiteUsage;
  for (const auto field :
       {&U::calls, &U::allocated_bytes, &U::bytes_at_peak, &U::live_bytes, &U::live_blocks})
    this->*field += other.*field;
  __builtin_add_overflow(growth_bytes, other.growth_bytes, &growth_bytes);
}

std::string Frame::text() const {
  std::string place = line > 0 ? fmt::format("{}:{}", base_name(file), line)
                               : fmt::format("{}+{:#x}", base_name(module), offset);
  if (function.empty()) return printable(place);
  const bool cut = function.size() > kLongestFunction;
  return printable(
      fmt::format("{}{} ({})", function.substr(0, kLongestFunction), cut ? "..." : "", place));
}

std::string summary_of(const Stack& stack, size_t frames) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(frames, stack.size()); ++i) parts.push_back(stack[i].text());
  return parts.empty() ? "(other call sites)" : join(parts, " < ");
}

std::vector<CallSite> joined_by_summary(const std::vector<CallSite>& sites) {
  std::vector<CallSite> joined;
  std::map<std::string, size_t> places;
  for (const CallSite& site : sites) {
    const auto [place, is_new] = places.try_emplace(summary_of(site.stack), joined.size());
    is_new ? joined.push_back(site) : joined[place->second].usage.add(site.usage);
  }
  return joined;
}

}  // namespace gpumem
