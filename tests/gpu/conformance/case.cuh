// A case states something that plain CUDA does. It runs in a process of its own, before which no
// CUDA call has been made, and passes by returning.
#pragma once

#include <cuda.h>

#include <map>
#include <string>

#include "tests/gpu/helpers.cuh"

namespace gpumem::test {

inline std::map<std::string, void (*)()> cases;

inline CUcontext current_context() {
  CUcontext context = nullptr;
  OK(cuCtxGetCurrent(&context));
  return context;
}

}  // namespace gpumem::test

#define CASE(name)                                                 \
  void name();                                                     \
  const bool name##_is_listed = cases.emplace(#name, name).second; \
  void name()
