// The driver that a program runs on, real or simulated, and the program's view of its stdout.
#pragma once

#include <atomic>
#include <cstdio>
#include <optional>
#include <string>

#include "tools/client/cuda_api.h"
#include "tools/client/meter.h"
#include "tools/sim/control.h"

namespace gpumem::differential {

class Driver : public CudaApi {
 public:
  // The simulated driver runs no graphs.
  PFN_cuGraphInstantiateWithFlags_v11040 GraphInstantiateWithFlags = nullptr;
  PFN_cuGraphLaunch_v10000 GraphLaunch = nullptr;
  PFN_cuGraphExecDestroy_v10000 GraphExecDestroy = nullptr;

  int devices = 0;
  const GpusimControls* simulator = nullptr;

  std::optional<Meter> meter;  // Set when memory is compared.
  size_t room = 0;             // What a crowd step leaves of the card. 0 leaves all.

  // Throws std::runtime_error if there is no such driver, or it has no device.
  void open(const std::string& path);

  // Starts the meter, with the primary context already on the card. Throws as open() does.
  void start_meter();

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
