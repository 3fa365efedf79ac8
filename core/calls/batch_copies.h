// Batches of copies, which crash the driver if one is between a spilled block and pageable memory.
#pragma once

#include <span>

#include "core/calls/spilled.h"

namespace gpumem {

// The driver seems to take both ends of such a copy for the host's, and to make it on the CPU,
// which cannot reach the spilled block. So a batch that touches one is made copy by copy, with
// the ordinary calls. A faulty batch goes to the driver, for its answer. `failed`, if not null,
// gets the index of a copy that fails.
struct BatchCopyCalls : Parts {
  using Copy = CUDA_MEMCPY3D_BATCH_OP;
  using OneCopy = FunctionRef<CUresult(Copy&)>;

  // The arguments of cuMemcpyBatchAsync.
  struct Ranges {
    const CUdeviceptr* to;
    const CUdeviceptr* from;
    const size_t* sizes;
    size_t count;
    const CUmemcpyAttributes* attributes;
    const size_t* firsts;  // For each attribute, the first copy that it is for.
    size_t attribute_count;
  };
  CUresult copy_ranges(Forward forward, const Ranges& batch, CUstream stream, size_t* failed);

  // `with_array` makes the program's call for one copy alone, to or from a CUDA array.
  CUresult copy_boxes(Forward forward, OneCopy with_array, std::span<const Copy> copies,
                      CUstream stream, size_t* failed);

  const SpilledCalls& spilled;
};

}  // namespace gpumem
