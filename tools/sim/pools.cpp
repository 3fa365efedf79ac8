// The driver's own stream-ordered pools.
// Unconfirmed: they reuse whole blocks of up to twice the size, and never split one.
#include <algorithm>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

// Addresses for graphs, which are never run here.
constexpr CUdeviceptr kGraphAddresses = CUdeviceptr{1} << 56;

void add(CUmemoryPool pool, CUmemPool_attribute current, CUmemPool_attribute high, size_t bytes) {
  pool->attributes[high] = std::max(pool->attributes[high], pool->attributes[current] += bytes);
}

void trim(CUmemoryPool pool, size_t bytes_to_keep) {
  uint64_t& reserved = pool->attributes[CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT];
  std::erase_if(pool->idle, [&](const CUmemPoolHandle_st::Idle& idle) {
    if (reserved <= bytes_to_keep || !idle.observed) return false;
    drop_addresses(idle.address, idle.bytes);
    return_memory(pool->device, idle.bytes);
    reserved -= idle.bytes;
    return true;
  });
}

CUresult allocate_from(CUmemoryPool pool, CUdeviceptr* address, size_t bytes, CUstream stream) {
  Machine& m = machine();
  *address = 0;
  if (bytes == 0) return CUDA_SUCCESS;
  if (stream->capture) {
    *address = kGraphAddresses + m.next_id++ * kPage;
    return CUDA_SUCCESS;
  }
  SIM_TRY(refuse_if_unsafe_in_capture());
  if (bytes > m.memory) return CUDA_ERROR_OUT_OF_MEMORY;
  size_t size = round_up(bytes, 512);
  const Clock clock = next_clock(stream);
  // Unconfirmed: it also takes a block whose free has run, although the host has not seen that.
  // Unlike driver 580, it follows an event from before the free if no work came between the two.
  const auto reusable = std::find_if(pool->idle.begin(), pool->idle.end(), [&](const auto& idle) {
    return idle.bytes >= size && idle.bytes <= 2 * size &&
           (covers(clock, idle.freed) || is_complete(idle.freed));
  });
  if (reusable != pool->idle.end()) {
    advance(stream, reusable->freed);
    *address = reusable->address;
    size = reusable->bytes;
    pool->idle.erase(reusable);
  } else {
    if (!take_memory(pool->device, size)) {
      // Unconfirmed: a pool that runs out gives back its own finished blocks, and waits for none.
      for (auto& idle : pool->idle) {
        idle.observed = is_complete(idle.freed);
        if (idle.observed) m.work.observe(idle.freed);
      }
      trim(pool, 0);
      if (!take_memory(pool->device, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *address = new_addresses(size);
    if (*address == 0) {
      return_memory(pool->device, size);
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    add(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, size);
  }
  add(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, CU_MEMPOOL_ATTR_USED_MEM_HIGH, bytes);
  m.allocations[*address] = {
      Allocation::Kind::kPool, bytes, size, pool->device, nullptr, pool, 0, m.next_id++};
  return CUDA_SUCCESS;
}

CUresult device_with_pools(CUdevice ordinal, Device*& device) {
  if (machine().has_trait("no_pools")) return CUDA_ERROR_NOT_SUPPORTED;
  if (!machine().has_device(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
  device = &machine().devices[ordinal];
  return CUDA_SUCCESS;
}

}  // namespace

void free_to_pool(CUdeviceptr address, const Clock& freed, CUstream stream) {
  const Allocation allocation = machine().allocations.extract(address).mapped();
  CUmemoryPool pool = allocation.pool;
  // Driver 580 goes on counting a block that cuMemFree has freed.
  if (stream != nullptr) pool->attributes[CU_MEMPOOL_ATTR_USED_MEM_CURRENT] -= allocation.bytes;
  pool->idle.push_back({address, allocation.footprint, freed});
}

// Unconfirmed: a wait on one card trims the pools of the others too.
void trim_pools_after_wait() {
  const auto to_threshold = [](CUmemPoolHandle_st& pool) {
    for (auto& idle : pool.idle) idle.observed = covers({}, idle.freed);
    trim(&pool, pool.attributes[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD]);
  };
  for (Device& device : machine().devices) to_threshold(device.default_pool);
  for (CUmemPoolHandle_st& pool : machine().pools) to_threshold(pool);
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  SIM_ENTER();
  SIM_TRY(begin_work(stream));
  SIM_REQUIRE(address != nullptr);
  Device* device = nullptr;
  SIM_TRY(device_with_pools(stream->context->device, device));
  return allocate_from(device->current_pool, address, bytes, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
  SIM_ENTER();
  SIM_TRY(begin_work(stream));
  return allocate_from(pool, address, bytes, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  SIM_ENTER();
  SIM_TRY(begin_work(stream));
  if (stream->capture && stream->capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (address == 0 || (stream->capture && address >= kGraphAddresses)) return CUDA_SUCCESS;
  const auto* found = allocation_at(address);
  if (found != nullptr && found->second.kind == Allocation::Kind::kMapped) {
    violation("mapped memory is freed");
  }
  SIM_REQUIRE(!stream->capture && found != nullptr && found->first == address &&
              found->second.kind != Allocation::Kind::kPinned &&
              found->second.kind != Allocation::Kind::kRegistered);
  if (found->second.kind == Allocation::Kind::kManaged) return CUDA_ERROR_NOT_SUPPORTED;
  SIM_TRY(refuse_if_unsafe_in_capture());
  advance(stream, next_clock(stream));
  if (found->second.kind == Allocation::Kind::kPool) {
    free_to_pool(address, stream->clock, stream);
  } else {
    Machine& m = machine();
    m.lingering.push_back(
        {address, m.allocations.extract(address).mapped(), stream, stream->clock});
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice ordinal) {
  SIM_ENTER_INFALLIBLE();
  Device* device = nullptr;
  SIM_TRY(device_with_pools(ordinal, device));
  *pool = &device->default_pool;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice ordinal) {
  SIM_ENTER_INFALLIBLE();
  Device* device = nullptr;
  SIM_TRY(device_with_pools(ordinal, device));
  *pool = device->current_pool;
  return CUDA_SUCCESS;
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool pool) {
  SIM_ENTER();
  SIM_TRY(refuse_if_unsafe_in_capture());
  Device* device = nullptr;
  SIM_TRY(device_with_pools(ordinal, device));
  device->current_pool = pool;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  SIM_ENTER();
  *pool = &machine().pools.emplace_back();
  (*pool)->device = properties->location.id;
  return CUDA_SUCCESS;
}

// Unconfirmed: its idle memory goes back at the next wait.
CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  SIM_ENTER();
  Device& device = machine().devices[pool->device];
  if (device.current_pool == pool) device.current_pool = &device.default_pool;
  pool->attributes[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD] = 0;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  SIM_ENTER();
  SIM_TRY(refuse_if_unsafe_in_capture());
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool->attributes[attribute] = *static_cast<cuuint64_t*>(value);
  } else if (attribute > CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool->attributes[attribute] = 0;  // A high-water mark.
  }
  return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  SIM_ENTER_INFALLIBLE();
  SIM_TRY(refuse_if_unsafe_in_capture());
  SIM_REQUIRE(attribute >= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
  *static_cast<cuuint64_t*>(value) = pool->attributes[attribute];
  return CUDA_SUCCESS;
}

// Unconfirmed: access from another card applies at once, to live blocks too.
CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc* access, size_t count) {
  SIM_ENTER();
  for (size_t i = 0; i < count; ++i) {
    pool->readers.erase(access[i].location.id);
    if (access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
      pool->readers.insert(access[i].location.id);
  }
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t bytes_to_keep) {
  SIM_ENTER();
  SIM_TRY(refuse_if_unsafe_in_capture());
  trim(pool, bytes_to_keep);
  return CUDA_SUCCESS;
}
