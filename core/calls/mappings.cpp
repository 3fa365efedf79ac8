#include "core/calls/mappings.h"

#include <utility>

namespace gpumem {

CUresult MappingCalls::create(Forward forward, Handle* handle, size_t bytes,
                              const CUmemAllocationProp* properties) {
  if (properties == nullptr) return forward();
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    ordering.skipped_waits.complete();
    return rescue.retry(forward, &registry.pinned);
  }
  Device* device = registry.device(properties->location.id);
  if (device == nullptr) return forward();
  if (!device->take_quota(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  if (bytes <= device->total) reclaimer.make_room(*device, bytes);
  if (const CUresult result = rescue.retry(forward, device, bytes); result != CUDA_SUCCESS) {
    device->return_quota(bytes);
    return result;
  }
  device->mapped += bytes;
  Quota quota(device, [bytes](Device* owner) {
    owner->return_quota(bytes);
    owner->mapped -= bytes;
  });
  const Lock lock(mutex_);
  by_handle_[*handle] = std::move(quota);
  return CUDA_SUCCESS;
}

CUresult MappingCalls::release(Forward forward, Handle handle) {
  ordering.skipped_waits.complete();
  {
    const Lock lock(mutex_);
    by_handle_.erase(handle);
  }
  return forward();
}

CUresult MappingCalls::map(Forward forward, CUdeviceptr address, size_t /*bytes*/,
                           size_t /*offset*/, Handle handle) {
  GPUMEM_TRY(rescue.retry(forward));
  const Lock lock(mutex_);
  if (const auto found = by_handle_.find(handle); found != by_handle_.end())
    by_address_[address] = found->second;
  return CUDA_SUCCESS;
}

CUresult MappingCalls::unmap(Forward forward, CUdeviceptr address, size_t bytes) {
  ordering.skipped_waits.complete();
  GPUMEM_TRY(forward());
  const Lock lock(mutex_);
  by_address_.erase(by_address_.lower_bound(address), by_address_.lower_bound(address + bytes));
  return CUDA_SUCCESS;
}

}  // namespace gpumem
