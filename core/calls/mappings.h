// Memory that the program maps itself. gpumem pools none of it, and only counts it.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "core/calls/parts.h"
#include "core/spill/split_memory.h"

namespace gpumem {

// Such memory is live until its handle is released, as often as it was obtained, and its last
// mapping is gone. Spilled memory is several parts, and the first one's handle stands for them all.
// mutex_ guards the two maps.
class MappingCalls : Parts {
 public:
  using Handle = CUmemGenericAllocationHandle;

  explicit MappingCalls(const Parts& parts) : Parts(parts) {}

  CUresult create(Forward forward, Handle* handle, size_t bytes,
                  const CUmemAllocationProp* properties);
  // Libraries also call this to learn whether the program mapped the memory itself.
  CUresult retain(Forward forward, Handle* handle, void* pointer);
  CUresult release(Forward forward, Handle handle);
  CUresult map(Forward forward, CUdeviceptr address, size_t bytes, size_t offset, Handle handle);
  CUresult unmap(Forward forward, CUdeviceptr address, size_t bytes);
  CUresult export_handle(Forward forward, void* /*shared*/, Handle handle) {
    return share(forward, handle, "cuMemExportToShareableHandle");
  }
  CUresult bind_to_multicast(Forward forward, Handle /*multicast*/, size_t /*offset*/,
                             Handle handle) {
    return share(forward, handle, "cuMulticastBindMem");
  }
  CUresult get_properties(Forward forward, CUmemAllocationProp* properties, Handle handle);

  // The driver would answer for one part of such memory, and take it for the host's.
  struct Spilled {
    Span span;
    int device;
  };
  std::optional<Spilled> spilled_at(CUdeviceptr address);
  bool is_mapped_beside_spilled(CUdeviceptr address);
  bool has_spilled_within(Span span);
  void correct_if_spilled(unsigned count, const CUpointer_attribute* attributes,
                          void* const* values, CUdeviceptr address);

 private:
  class Counted;  // It counts as live for as long as it exists. Never destroyed under mutex_.
  struct Mapping {
    Span span;
    std::shared_ptr<Counted> memory;
  };

  CUresult create_or_spill(Forward forward, Device& device, size_t bytes,
                           const CUmemAllocationProp& properties,
                           std::unique_ptr<SplitMemory>& split);
  CUresult share(Forward forward, Handle handle, std::string_view call);
  std::shared_ptr<Counted> find(Handle handle);
  Mapping find_at(CUdeviceptr address);  // Its memory is null if there is none.

  std::atomic<uint64_t> created_{0};
  Mutex<Rank::kLeaf> mutex_;
  std::multimap<Handle, std::shared_ptr<Counted>> by_handle_ GUARDED_BY(mutex_);
  std::map<CUdeviceptr, Mapping> by_address_ GUARDED_BY(mutex_);
};

}  // namespace gpumem
