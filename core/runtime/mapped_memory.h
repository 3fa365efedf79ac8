// Memory that the program maps itself. gpumem pools none of it.
#pragma once

#include "core/driver/driver.h"

namespace gpumem {

// Device memory counts towards GPUMEM_LIMIT until it is both released and unmapped.
CUresult create_physical(Forward forward, CUmemGenericAllocationHandle* handle, size_t bytes,
                         const CUmemAllocationProp* properties, unsigned long long flags);
CUresult release_physical(Forward forward, CUmemGenericAllocationHandle handle);
CUresult map_physical(Forward forward, CUdeviceptr address, size_t bytes, size_t offset,
                      CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult unmap_physical(Forward forward, CUdeviceptr address, size_t bytes);

}  // namespace gpumem
