// Virtual memory management.
#include <sys/mman.h>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

void drop_reference(CUmemGenericAllocationHandle handle) {
  Physical& physical = machine().physical.at(handle);
  if (--physical.references > 0) return;
  if (physical.device >= 0) return_memory(physical.device, physical.bytes);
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

}  // namespace
}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuMemGetAllocationGranularity(size_t* granularity,
                                       const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *granularity = kPage;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/,
                             CUdeviceptr /*hint*/, unsigned long long /*flags*/) {
  SIM_ENTER();
  SIM_REQUIRE(bytes > 0 && bytes % kPage == 0);
  if (bytes >= size_t{1} << 47) return CUDA_ERROR_OUT_OF_MEMORY;  // More than a process has.
  *address = round_up(new_addresses(bytes + kPage), kPage);
  machine().reservations[*address] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  SIM_ENTER();
  if (machine().has_trait("no_vmm")) return CUDA_ERROR_NOT_SUPPORTED;
  SIM_REQUIRE(properties != nullptr && bytes > 0 && bytes % kPage == 0);
  const bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  const int device = on_device ? properties->location.id : -1;
  if (on_device && !take_memory(device, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = machine().next_id++;
  machine().physical[*handle] = {device, bytes, 1};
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
  madvise(to_pointer(address), bytes, MADV_DONTNEED);
  for (const CUdeviceptr start : starts) {
    drop_reference(machine().allocations.extract(start).mapped().physical);
  }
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
