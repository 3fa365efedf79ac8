// A short list of call sites that still accounts for every byte.
#pragma once

#include <span>

#include "core/model/call_site.h"

namespace gpumem {

struct SiteView {
  SiteUsage usage;
  std::span<const Frame> stack;
};

// Keeps whole the sites that lead by bytes at the peak, by calls or by live bytes. The rest are
// joined by ever fewer of their innermost frames, so that a line that is reached in many ways is
// not lost. What is left at the end has no frames.
std::vector<CallSite> top_sites(std::vector<SiteView> sites);

}  // namespace gpumem
