// What stands in for one cuMemCreate that does not fit: a part on the card, and the rest on the
// host.
#pragma once

#include <vector>

#include "core/pools/overflow.h"

namespace gpumem {

// It owns the parts, and must outlast their mappings. It never changes once it is made.
class SplitMemory {
 public:
  SplitMemory(const CUmemAllocationProp& asked, Overflow& overflow)
      : properties(asked), overflow_(overflow) {}
  ~SplitMemory();
  SplitMemory(const SplitMemory&) = delete;
  SplitMemory& operator=(const SplitMemory&) = delete;

  CUresult make(size_t bytes);
  Overflow::Handle handle() const { return parts_.front().handle; }

  // As cuMemMap. On failure nothing is mapped.
  CUresult map(CUdeviceptr address, size_t bytes, size_t offset) const;

  const CUmemAllocationProp properties;

 private:
  struct Part {
    Overflow::Handle handle;
    size_t bytes;
    bool on_host;
  };

  CUresult check_properties() const;

  Overflow& overflow_;
  std::vector<Part> parts_;
  size_t bytes_ = 0;
};

}  // namespace gpumem
