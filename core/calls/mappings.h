// Memory that the program maps itself. gpumem pools none of it.
#pragma once

#include <map>
#include <memory>

#include "core/calls/parts.h"

namespace gpumem {

// Device memory counts towards GPUMEM_LIMIT and the peak until it is both released and unmapped.
// mutex_ guards the two maps.
class MappingCalls : Parts {
 public:
  using Handle = CUmemGenericAllocationHandle;

  explicit MappingCalls(const Parts& parts) : Parts(parts) {}

  CUresult create(Forward forward, Handle* handle, size_t bytes,
                  const CUmemAllocationProp* properties);
  CUresult release(Forward forward, Handle handle);
  CUresult map(Forward forward, CUdeviceptr address, size_t bytes, size_t offset, Handle handle);
  CUresult unmap(Forward forward, CUdeviceptr address, size_t bytes);

 private:
  using Quota = std::shared_ptr<Device>;  // The last owner returns the bytes.

  Mutex<Rank::kLeaf> mutex_;
  std::map<Handle, Quota> by_handle_ GUARDED_BY(mutex_);
  std::map<CUdeviceptr, Quota> by_address_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
