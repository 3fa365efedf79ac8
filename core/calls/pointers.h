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

  CUresult export_for_ipc(Forward forward, CUipcMemHandle* handle, CUdeviceptr address);
  CUresult export_for_rdma(Forward forward, void* handle, CUdeviceptr address);

  // For questions that only live pinned memory has an answer to.
  CUresult ask_about_pinned(Query query, CUdeviceptr address);
};

}  // namespace gpumem
