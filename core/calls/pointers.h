// Questions about pointers. The answers describe the program's block, not what gpumem holds.
#pragma once

#include "core/calls/parts.h"

namespace gpumem {

struct PointerCalls : Parts {
  // The program's query, asked about an address of gpumem's choice.
  using Query = FunctionRef<CUresult(CUdeviceptr)>;

  CUresult get_range(Query query, CUdeviceptr* base, size_t* size, CUdeviceptr address);
  CUresult get_attributes(Query query, unsigned count, const CUpointer_attribute* attributes,
                          void* const* values, CUdeviceptr address);
  CUresult set_attribute(Forward forward, const void* value, CUpointer_attribute attribute,
                         CUdeviceptr address);

  // After a copy or memset that takes no stream, and that touched `addresses`. It waits if one is
  // in an async block with SYNC_MEMOPS, of which the driver knows nothing.
  CUresult finish_blocking_call(CUstream stream, std::initializer_list<CUdeviceptr> addresses);

  CUresult export_for_ipc(Forward forward, CUipcMemHandle* handle, CUdeviceptr address);
  CUresult export_for_rdma(Forward forward, void* handle, CUdeviceptr address);

  // For questions that only live pinned memory has an answer to.
  CUresult ask_about_pinned(Query query, CUdeviceptr address);
  CUresult get_pinned_flags(Query query, unsigned* flags, CUdeviceptr address);

  // A pinned block that gpumem has registered must be refused as the driver's own would be.
  CUresult register_host_memory(Forward forward, void* pointer);
  CUresult unregister_host_memory(Forward forward, void* pointer);

  // Advice, a prefetch and the like leave their mark on managed memory, which is then not reused.
  CUresult change_managed(Forward forward, CUdeviceptr address) {
    return change_managed_batch(forward, &address, nullptr, 1);
  }
  CUresult change_managed_batch(Forward forward, const CUdeviceptr* addresses, const size_t* sizes,
                                size_t count);

  // `attach` is the program's call, with a length of gpumem's choice.
  CUresult attach_managed(FunctionRef<CUresult(size_t)> attach, CUdeviceptr address, size_t length);

  std::atomic<bool> has_set_sync_memops{false};  // On an async block.
};

}  // namespace gpumem
