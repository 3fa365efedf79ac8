// The driver that a program runs on, real or simulated, and the program's view of its stdout.
#pragma once

#include <atomic>
#include <cstdio>
#include <string>

#include "tools/client/cuda_api.h"
#include "tools/sim/control.h"

#define GPUMEM_DIFFERENTIAL_FUNCTIONS(X) \
  X(CtxRecordEvent, 12050)               \
  X(CtxSetFlags, 12010)                  \
  X(CtxWaitEvent, 12050)                 \
  X(GraphExecDestroy, 10000)             \
  X(GraphInstantiateWithFlags, 11040)    \
  X(GraphLaunch, 10000)                  \
  X(MemAllocHost, 3020)                  \
  X(MemSetAccess, 10020)                 \
  X(MemcpyDtoDAsync, 3020)               \
  X(MemcpyPeerAsync, 4000)

namespace gpumem::differential {

class Driver : public CudaApi {
 public:
#define GPUMEM_DIFFERENTIAL_MEMBER(name, version) PFN_cu##name##_v##version name = nullptr;
  GPUMEM_DIFFERENTIAL_FUNCTIONS(GPUMEM_DIFFERENTIAL_MEMBER)
#undef GPUMEM_DIFFERENTIAL_MEMBER

  int devices = 0;
  const GpusimControls* simulator = nullptr;

  // Throws std::runtime_error if there is no such driver, or it has no device.
  void open(const std::string& path);

  // Diverts stdout, where the driver puts what kernels print. Returns the real one.
  FILE* divert_output();
  std::string output() const;

  // A gate is a kernel that runs until the host opens it. Any thread may open it.
  void close_gate(CUstream stream, int* flag);
  bool open_gate();  // False if none was closed.

 private:
  int output_ = -1;
  std::atomic<int*> gate_flag_ = nullptr;
};

// A file that is built beside this program.
std::string beside_program(const std::string& name);

}  // namespace gpumem::differential
