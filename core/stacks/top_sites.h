// A short list of call sites that still accounts for every byte.
#pragma once

#include "core/stacks/stack_table.h"

namespace gpumem {

struct UsedSite {
  SiteUsage usage;
  uint32_t site = 0;
};

// Keeps whole the sites that lead by any ranking. The rest are joined by the program's own frames,
// and then by ever fewer of the innermost of those, so that a line that is reached in many ways is
// not lost. What is left at the end has no frames.
std::vector<CallSite> top_sites(const StackTable& table, std::vector<UsedSite> sites);

}  // namespace gpumem
