// Calls that the driver would treat differently because it takes a spilled block for the host's.
#pragma once

#include "core/calls/mappings.h"

namespace gpumem {

struct SpilledCalls : Parts {
  // A memset or a copy within one card returns before its work has run, but not if the driver sees
  // host memory in it. These say whether the call must be made in its async form to do the same.
  bool must_queue(CUdeviceptr to, CUdeviceptr from) const;
  bool must_queue(const auto* copy) const {
    const auto on_device = [](CUmemorytype type) { return type != CU_MEMORYTYPE_HOST; };
    if (copy == nullptr || !on_device(copy->dstMemoryType) || !on_device(copy->srcMemoryType))
      return false;
    const bool to_array = copy->dstMemoryType == CU_MEMORYTYPE_ARRAY;
    const bool from_array = copy->srcMemoryType == CU_MEMORYTYPE_ARRAY;
    return !(to_array && from_array) && must_queue(to_array ? copy->srcDevice : copy->dstDevice,
                                                   from_array ? copy->dstDevice : copy->srcDevice);
  }

  // The driver refuses to turn a graph's copy from one kind of memory to the other.
  CUresult change_graphs_copy(Forward forward);

  bool is_partly_on_host(Span span) const;

  MappingCalls& mappings;

 private:
  bool may_be_on_host(CUdeviceptr address) const;
  bool stands_for_card(CUdeviceptr address) const;
};

}  // namespace gpumem
