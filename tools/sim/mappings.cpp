// Virtual memory management.
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

void drop_reference(CUmemGenericAllocationHandle handle) {
  Physical& physical = machine().physical.at(handle);
  if (--physical.references > 0) return;
  return_memory(physical.device, physical.bytes);
  if (physical.parked != nullptr) munmap(physical.parked, physical.bytes);
  machine().physical.erase(handle);
}

// The mappings that make up exactly this range, or none.
std::vector<CUdeviceptr> mappings_in(CUdeviceptr address, size_t bytes) {
  std::vector<CUdeviceptr> starts;
  CUdeviceptr next = address;
  while (next < address + bytes) {
    const auto found = machine().allocations.find(next);
    if (found == machine().allocations.end() || found->second.kind != Allocation::Kind::kMapped)
      break;
    starts.push_back(next);
    next += found->second.bytes;
  }
  if (next != address + bytes) starts.clear();
  return starts;
}

void map_fresh(CUdeviceptr address, size_t bytes, int sharing) {
  if (mmap(to_pointer(address), bytes, PROT_READ | PROT_WRITE,
           sharing | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
    violation("the host cannot map memory to simulate a mapping with");
  }
}

// Shows the same contents at `to` as well, or anywhere if that is null.
void* map_again(void* from, size_t bytes, void* to) {
  void* shown = mremap(from, 0, bytes, MREMAP_MAYMOVE | (to != nullptr ? MREMAP_FIXED : 0), to);
  if (shown == MAP_FAILED) violation("the host cannot map the same memory twice");
  return shown;
}

void show_at(Physical& physical, CUdeviceptr address) {
  if (physical.parked != nullptr) {
    map_again(physical.parked, physical.bytes, to_pointer(address));
    munmap(std::exchange(physical.parked, nullptr), physical.bytes);
  } else if (physical.mapped_at.empty()) {
    map_fresh(address, physical.bytes, MAP_SHARED);
  } else {
    map_again(to_pointer(*physical.mapped_at.begin()), physical.bytes, to_pointer(address));
  }
  physical.mapped_at.insert(address);
}

void hide_at(Physical& physical, CUdeviceptr address) {
  physical.mapped_at.erase(address);
  if (physical.mapped_at.empty() && physical.references > 1)
    physical.parked = map_again(to_pointer(address), physical.bytes, nullptr);
}

}  // namespace

// Splits each access to mapped memory at the mappings' ends.
std::vector<Access> with_backing(const std::vector<Access>& accesses) {
  std::vector<Access> parts;
  for (Access rest : accesses) {
    while (rest.bytes > 0) {
      Access part{rest.address, rest.bytes, rest.writes};
      const auto* found = allocation_at(rest.address);
      if (found != nullptr && found->second.kind == Allocation::Kind::kMapped) {
        const size_t offset = rest.address - found->first;
        part.bytes = std::min(rest.bytes, found->second.bytes - offset);
        part.backing = machine().physical.at(found->second.physical).backing + offset;
      }
      parts.push_back(part);
      rest.address += part.bytes;
      rest.bytes -= part.bytes;
    }
  }
  return parts;
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/) {
  SIM_REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE ||
              !machine().has_trait("no_host_mappings"));
  *granularity = kPage;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long /*flags*/) {
  SIM_ENTER();
  SIM_REQUIRE(bytes > 0 && bytes % kPage == 0);
  *address = new_addresses(bytes, std::max(alignment, kPage), hint);
  if (*address == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  machine().reservations[*address] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  SIM_ENTER_INFALLIBLE();
  Machine& m = machine();
  const auto found = m.reservations.find(address);
  SIM_REQUIRE(found != m.reservations.end() && found->second == bytes);
  const auto mapping = m.allocations.lower_bound(address);
  if (mapping != m.allocations.end() && mapping->first < address + bytes) {
    violation("addresses are freed while memory is mapped there");
  }
  m.reservations.erase(found);
  drop_addresses(address, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  SIM_ENTER();
  if (machine().has_trait("no_vmm")) return CUDA_ERROR_NOT_SUPPORTED;
  SIM_REQUIRE(properties != nullptr && bytes > 0 && bytes % kPage == 0);
  if (properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_FABRIC)
    return CUDA_ERROR_NOT_PERMITTED;
  const bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  const int device = on_device ? properties->location.id : kHost;
  if (!take_memory(device, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = machine().next_id++;
  machine().physical[*handle] = {device, bytes, 1, machine().next_backing};
  machine().next_backing += bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  SIM_ENTER_INFALLIBLE();
  SIM_REQUIRE(machine().physical.contains(handle));
  drop_reference(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  SIM_ENTER();
  Machine& m = machine();
  SIM_REQUIRE(m.physical.contains(handle) && m.physical[handle].bytes == bytes && offset == 0);
  const auto after = m.reservations.upper_bound(address);
  const auto next = m.allocations.lower_bound(address);
  if (address % kPage != 0 || after == m.reservations.begin() ||
      address + bytes > std::prev(after)->first + std::prev(after)->second ||
      allocation_at(address) != nullptr ||
      (next != m.allocations.end() && next->first < address + bytes)) {
    violation("memory is mapped where nothing is reserved, or over other memory");
  }
  ++m.physical[handle].references;
  show_at(m.physical[handle], address);
  Allocation& mapping = m.allocations[address];
  mapping.kind = Allocation::Kind::kMapped;
  mapping.bytes = bytes;
  mapping.device = m.physical[handle].device;
  mapping.id = m.next_id++;
  mapping.physical = handle;
  return CUDA_SUCCESS;
}

// Unconfirmed: any other card can be given access, and the call does not wait.
CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access,
                        size_t count) {
  SIM_ENTER();
  const std::vector<CUdeviceptr> starts = mappings_in(address, bytes);
  SIM_REQUIRE(!starts.empty());
  for (const CUdeviceptr start : starts) {
    std::set<int>& readers = machine().allocations[start].readers;
    for (size_t i = 0; i < count; ++i) {
      readers.erase(access[i].location.id);
      if (access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) readers.insert(access[i].location.id);
    }
  }
  return CUDA_SUCCESS;
}

// It does not wait.
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  SIM_ENTER();
  const std::vector<CUdeviceptr> starts = mappings_in(address, bytes);
  SIM_REQUIRE(!starts.empty());
  machine().work.require_unused(address, bytes, "unmapped");
  for (const CUdeviceptr start : starts) {
    const auto handle = machine().allocations.extract(start).mapped().physical;
    hide_at(machine().physical.at(handle), start);
    drop_reference(handle);
  }
  map_fresh(address, bytes, MAP_PRIVATE);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  SIM_ENTER_INFALLIBLE();
  SIM_REQUIRE(machine().physical.contains(handle));
  const int device = machine().physical[handle].device;
  *properties = {};
  properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties->location = {
      device == kHost ? CU_MEM_LOCATION_TYPE_HOST_NUMA : CU_MEM_LOCATION_TYPE_DEVICE,
      std::max(device, 0)};
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* pointer) {
  SIM_ENTER();
  const auto* found = allocation_at(reinterpret_cast<CUdeviceptr>(pointer));
  SIM_REQUIRE(found != nullptr && found->second.kind == Allocation::Kind::kMapped);
  *handle = found->second.physical;
  ++machine().physical[*handle].references;
  return CUDA_SUCCESS;
}
