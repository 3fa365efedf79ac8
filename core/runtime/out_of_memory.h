// No call fails for lack of memory while gpumem, here or in a neighbour, holds some idle.
#pragma once

#include "core/runtime/runtime.h"

namespace gpumem {

// `attempt` has just run out of memory. Runs it again after each step that frees some.
CUresult rescue(Device* device, size_t bytes, Forward attempt);

// A null `device` means any, and `bytes` of 0 an unknown size.
inline CUresult retry_out_of_memory(Device* device, size_t bytes, Forward attempt) {
  const CUresult result = attempt();
  return result == CUDA_ERROR_OUT_OF_MEMORY ? rescue(device, bytes, attempt) : result;
}

// For any other call. Which device it takes memory on need not be the current one.
inline CUresult retry_on_any_device(Forward attempt) {
  return retry_out_of_memory(nullptr, 0, attempt);
}

CUresult retry_out_of_pinned_memory(Forward attempt);

}  // namespace gpumem
