#include "core/runtime/mapped_memory.h"

#include <map>
#include <memory>

#include "core/runtime/out_of_memory.h"

namespace gpumem {
namespace {

// Returns its bytes when the handle and the last mapping have let go of it.
struct Quota {
  Device* device;
  size_t bytes;
  ~Quota() { device->return_quota(bytes); }
};

struct QuotaHolders {
  Mutex<Rank::kLeaf> mutex;
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<Quota>> by_handle GUARDED_BY(mutex);
  std::map<CUdeviceptr, std::shared_ptr<Quota>> by_address GUARDED_BY(mutex);
};

QuotaHolders& quota_holders() {
  static auto* holders = new QuotaHolders;
  return *holders;
}

}  // namespace

CUresult create_physical(Forward forward, CUmemGenericAllocationHandle* handle, size_t bytes,
                         const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  if (properties == nullptr) return forward();
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    return retry_out_of_pinned_memory(forward);
  }
  Device* device = runtime().device(properties->location.id);
  if (device == nullptr) return forward();
  if (!device->take_quota(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  const CUresult result = retry_out_of_memory(device, bytes, forward);
  if (result != CUDA_SUCCESS) {
    device->return_quota(bytes);
  } else if (device->limit) {
    QuotaHolders& holders = quota_holders();
    const Lock lock(holders.mutex);
    holders.by_handle[*handle].reset(new Quota{device, bytes});
  }
  return result;
}

CUresult release_physical(Forward forward, CUmemGenericAllocationHandle handle) {
  runtime().order.skipped_waits.complete();
  if (runtime().settings.limit) {
    QuotaHolders& holders = quota_holders();
    const Lock lock(holders.mutex);
    holders.by_handle.erase(handle);
  }
  return forward();
}

CUresult map_physical(Forward forward, CUdeviceptr address, size_t /*bytes*/, size_t /*offset*/,
                      CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  GPUMEM_TRY(retry_on_any_device(forward));
  QuotaHolders& holders = quota_holders();
  const Lock lock(holders.mutex);
  const auto found = holders.by_handle.find(handle);
  if (found != holders.by_handle.end()) holders.by_address[address] = found->second;
  return CUDA_SUCCESS;
}

CUresult unmap_physical(Forward forward, CUdeviceptr address, size_t bytes) {
  runtime().order.skipped_waits.complete();
  GPUMEM_TRY(forward());
  QuotaHolders& holders = quota_holders();
  const Lock lock(holders.mutex);
  holders.by_address.erase(holders.by_address.lower_bound(address),
                           holders.by_address.lower_bound(address + bytes));
  return CUDA_SUCCESS;
}

}  // namespace gpumem
