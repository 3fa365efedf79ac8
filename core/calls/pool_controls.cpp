#include "core/calls/pool_controls.h"

#include <algorithm>

namespace gpumem {
namespace {

// The device whose memory a pool holds, or CU_DEVICE_INVALID for host or managed memory.
CUdevice device_of_pool(const CUmemLocation* location, CUmemAllocationType type) {
  const bool on_device = type != CU_MEM_ALLOCATION_TYPE_MANAGED && location != nullptr &&
                         location->type == CU_MEM_LOCATION_TYPE_DEVICE;
  return on_device ? location->id : CU_DEVICE_INVALID;
}

// Whether an arena can stand in for the pool. Its memory cannot be exported, only the driver knows
// just when a pool with a size limit is full, and a newer driver may give `reserved` a meaning.
bool is_plain(const CUmemPoolProps& properties) {
  return properties.allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
         properties.handleTypes == CU_MEM_HANDLE_TYPE_NONE && properties.maxSize == 0 &&
         properties.usage == 0 &&
         std::all_of(std::begin(properties.reserved), std::end(properties.reserved),
                     [](unsigned char byte) { return byte == 0; });
}

}  // namespace

CUresult PoolCalls::find(Forward forward, CUmemoryPool* /*pool*/, CUdevice ordinal) {
  return rescue.retry(forward, registry.device(ordinal));
}

CUresult PoolCalls::find_at(Forward forward, CUmemoryPool* pool, const CUmemLocation* location,
                            CUmemAllocationType type) {
  return find(forward, pool, device_of_pool(location, type));
}

CUresult PoolCalls::set_attribute(Forward forward, CUmemoryPool pool, CUmemPool_attribute attribute,
                                  void* value) {
  GPUMEM_TRY(forward());
  Arena* arena = registry.arena_for(pool);
  if (arena == nullptr) return CUDA_SUCCESS;
  ProgramPool& state = arena->program_pool;
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      state.set_threshold(*static_cast<const cuuint64_t*>(value));
      break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: arena->account.usage.reset_peak(state.usage); break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: arena->reset_peak_held(); break;
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
      // The program wants to know exactly when bytes are reused, which only the driver can promise.
      if (*static_cast<const int*>(value) == 0) {
        ordering.off_fast_path = true;
        state.reuse_restricted = true;
        arena->trim_to(0);
      }
      break;
    default: break;
  }
  return CUDA_SUCCESS;
}

CUresult PoolCalls::get_attribute(Forward forward, CUmemoryPool pool, CUmemPool_attribute attribute,
                                  void* value) {
  GPUMEM_TRY(forward());
  Arena* arena = registry.arena_for(pool);
  if (arena == nullptr) return CUDA_SUCCESS;
  ProgramPool& state = arena->program_pool;
  auto* counter = static_cast<cuuint64_t*>(value);
  // The driver's mark and gpumem's need not be from one moment.
  const auto raise = [&](size_t now, size_t peak) { *counter = std::max(*counter + now, peak); };
  const auto usage = [&] { return arena->account.usage.of(state.usage); };
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      *counter = state.threshold;  // Not the one that gpumem raised.
      break;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: *counter += usage().live; break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: raise(usage().live, usage().peak); break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: *counter += arena->held_bytes(); break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      raise(arena->held_bytes(), arena->peak_held_bytes());
      break;
    default: break;
  }
  return CUDA_SUCCESS;
}

CUresult PoolCalls::trim_to(Forward forward, CUmemoryPool pool, size_t bytes_to_keep) {
  ordering.skipped_waits.complete();
  Arena* arena = registry.arena_for(pool);
  if (arena != nullptr) registry.memory_of(*arena).pending.drain();
  GPUMEM_TRY(forward());
  // The driver cannot trim what was freed before a wait that it has not seen. Showing it one also
  // trims the pool to its threshold, which must not take what is to be kept.
  const auto ask = [&](CUmemPool_attribute attribute) {
    cuuint64_t value = 0;
    driver.cuMemPoolGetAttribute(pool, attribute, &value);
    return value;
  };
  if (Device* device = registry.holding(pool);
      device != nullptr && device->overdue_bytes() > 0 &&
      ask(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) > bytes_to_keep &&
      ask(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) >= bytes_to_keep) {
    reclaimer.finish_driver_frees(*device);
    GPUMEM_TRY(forward());
  }
  if (arena != nullptr) arena->trim_to(bytes_to_keep);
  return CUDA_SUCCESS;
}

CUresult PoolCalls::set_access(Forward forward, CUmemoryPool pool, const CUmemAccessDesc* access,
                               size_t count) {
  ordering.skipped_waits.complete();
  GPUMEM_TRY(rescue.retry(forward));
  Arena* arena = registry.arena_for(pool);
  for (size_t i = 0; arena != nullptr && i < count; ++i) {
    // With GPUMEM_USE_VMM=1 or a spill, peer access to cudaMalloc blocks needs the same mappings.
    const bool serves_malloc =
        (settings.use_vmm || settings.spill > 0) && arena == &registry.holding(pool)->arena;
    if (serves_malloc && access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) continue;
    GPUMEM_TRY(rescue.retry([&] { return arena->open_to(access[i]); }));
  }
  return CUDA_SUCCESS;
}

CUresult PoolCalls::create(Forward forward, CUmemoryPool* pool, const CUmemPoolProps* properties) {
  if (properties == nullptr) return forward();
  Device* device = registry.device(device_of_pool(&properties->location, properties->allocType));
  if (device == nullptr) ordering.skipped_waits.complete();
  GPUMEM_TRY(rescue.retry(forward, device));
  if (device != nullptr) device->add_own_pool(*pool, settings.use_pool && is_plain(*properties));
  return CUDA_SUCCESS;
}

CUresult PoolCalls::choose(Forward forward, CUdevice ordinal) {
  GPUMEM_TRY(forward());
  if (Device* device = registry.device(ordinal)) device->look_up_current_pool();
  return CUDA_SUCCESS;
}

CUresult PoolCalls::choose_at(Forward forward, const CUmemLocation* location,
                              CUmemAllocationType type) {
  return choose(forward, device_of_pool(location, type));
}

CUresult PoolCalls::destroy(Forward forward, CUmemoryPool pool) {
  ordering.skipped_waits.complete();
  Device* device = registry.holding(pool);
  if (device == nullptr) return forward();
  const Arena* current = device->current_arena();
  device->remove_own_pool(pool);  // First, since the driver may reuse the handle at once.
  return current != &device->arena ? choose(forward, device->properties.ordinal) : forward();
}

}  // namespace gpumem
