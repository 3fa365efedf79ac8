// A library that allocates for its caller, to be built under the names of others.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

// Each calls the driver's function, through `next` if that is not null.
struct AllocatingLibrary {
  CUresult (*allocate)(const AllocatingLibrary* next, PFN_cuMemAlloc_v3020 function,
                       CUdeviceptr* block, size_t bytes);
  CUresult (*free)(const AllocatingLibrary* next, PFN_cuMemFree_v3020 function, CUdeviceptr block);
};

extern "C" const AllocatingLibrary allocating_library;
