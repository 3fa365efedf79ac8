#include "tests/programs/allocating_library.h"

namespace {

CUresult allocate(const AllocatingLibrary* next, PFN_cuMemAlloc_v3020 function, CUdeviceptr* block,
                  size_t bytes) {
  return next == nullptr ? function(block, bytes) : next->allocate(nullptr, function, block, bytes);
}

CUresult free_block(const AllocatingLibrary* next, PFN_cuMemFree_v3020 function,
                    CUdeviceptr block) {
  return next == nullptr ? function(block) : next->free(nullptr, function, block);
}

}  // namespace

const AllocatingLibrary allocating_library{allocate, free_block};
