#include "core/runtime/pool_controls.h"

#include "core/runtime/bookkeeping.h"
#include "core/runtime/out_of_memory.h"

namespace gpumem {
namespace {

// Null for any pool but a default one.
Device* owner_of(CUmemoryPool pool) {
  for (Device& device : runtime().devices()) {
    if (device.default_pool() == pool) return &device;
  }
  return nullptr;
}

void note_current_pool(Device& device) {
  CUmemoryPool current = nullptr;
  if (driver.cuDeviceGetMemPool(&current, device.properties.ordinal) != CUDA_SUCCESS) return;
  if (current != device.default_pool()) runtime().leave_fast_path();
  device.other_pool_chosen = current != device.default_pool();
}

}  // namespace

CUdevice device_of_pool(const CUmemLocation* location, CUmemAllocationType type) {
  const bool on_device = type != CU_MEM_ALLOCATION_TYPE_MANAGED && location != nullptr &&
                         location->type == CU_MEM_LOCATION_TYPE_DEVICE;
  return on_device ? location->id : CU_DEVICE_INVALID;
}

CUresult find_pool(Forward forward, CUdevice ordinal) {
  runtime().device(ordinal);
  return retry_on_any_device(forward);
}

CUresult set_pool_attribute(Forward forward, CUmemoryPool pool, CUmemPool_attribute attribute,
                            void* value) {
  GPUMEM_TRY(forward());
  Device* device = owner_of(pool);
  if (device == nullptr) return CUDA_SUCCESS;
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      device->threshold = *static_cast<const cuuint64_t*>(value);
      device->has_threshold = true;
      break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: device->account.usage.reset_arena_peak(); break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: device->arena.reset_peak_held(); break;
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
      // The program wants to know exactly when bytes are reused, which only the driver can promise.
      if (*static_cast<const int*>(value) == 0) {
        runtime().leave_fast_path();
        device->reuse_restricted = true;
      }
      break;
    default: break;
  }
  return CUDA_SUCCESS;
}

CUresult get_pool_attribute(Forward forward, CUmemoryPool pool, CUmemPool_attribute attribute,
                            void* value) {
  GPUMEM_TRY(forward());
  Device* device = owner_of(pool);
  if (device == nullptr) return CUDA_SUCCESS;
  const auto add = [&](size_t bytes) { *static_cast<cuuint64_t*>(value) += bytes; };
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      *static_cast<cuuint64_t*>(value) = device->threshold;  // Not the one that gpumem raised.
      break;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: add(device->account.usage.arena().live); break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: add(device->account.usage.arena().peak); break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: add(device->arena.held_bytes()); break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: add(device->arena.peak_held_bytes()); break;
    default: break;
  }
  return CUDA_SUCCESS;
}

CUresult trim_pool_to(Forward forward, CUmemoryPool pool, size_t bytes_to_keep) {
  runtime().order.skipped_waits.complete();
  Device* device = owner_of(pool);
  if (device != nullptr) drain_pending(*device);
  GPUMEM_TRY(forward());
  if (device != nullptr) device->arena.trim_to(bytes_to_keep);
  return CUDA_SUCCESS;
}

CUresult set_pool_access(Forward forward, CUmemoryPool pool, const CUmemAccessDesc* access,
                         size_t count) {
  Runtime& process = runtime();
  process.order.skipped_waits.complete();
  GPUMEM_TRY(retry_on_any_device(forward));
  Device* device = owner_of(pool);
  for (size_t i = 0; device != nullptr && i < count; ++i) {
    // With GPUMEM_USE_VMM=1, peer access to cudaMalloc blocks needs the same mappings.
    if (process.settings.use_vmm && access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) continue;
    GPUMEM_TRY(retry_on_any_device([&] { return device->arena.set_access(access[i]); }));
  }
  return CUDA_SUCCESS;
}

CUresult create_pool(Forward forward, CUmemoryPool* pool, const CUmemPoolProps* properties) {
  if (properties == nullptr) return forward();
  Device* device = runtime().device(device_of_pool(&properties->location, properties->allocType));
  GPUMEM_TRY(retry_out_of_memory(device, 0, forward));
  if (device == nullptr) return CUDA_SUCCESS;
  const Lock lock(device->own_pools_mutex);
  device->own_pools.push_back(*pool);
  return CUDA_SUCCESS;
}

Device* device_holding(CUmemoryPool pool) {
  for (Device& device : runtime().devices()) {
    const Lock lock(device.own_pools_mutex);
    if (std::count(device.own_pools.begin(), device.own_pools.end(), pool) > 0) return &device;
  }
  return owner_of(pool);
}

CUresult choose_pool(Forward forward, CUdevice ordinal) {
  GPUMEM_TRY(forward());
  if (Device* device = runtime().device(ordinal)) note_current_pool(*device);
  return CUDA_SUCCESS;
}

CUresult destroy_pool(Forward forward, CUmemoryPool pool) {
  runtime().order.skipped_waits.complete();
  for (Device& device : runtime().devices()) {
    const Lock lock(device.own_pools_mutex);
    std::erase(device.own_pools, pool);
  }
  GPUMEM_TRY(forward());
  for (Device& device : runtime().devices()) {
    if (device.other_pool_chosen) note_current_pool(device);
  }
  return CUDA_SUCCESS;
}

}  // namespace gpumem
