#include "tests/differential/driver.h"

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <stdexcept>

namespace gpumem::differential {

void Driver::open(const std::string& path) {
  if (!load(path.c_str())) throw std::runtime_error("cannot load the driver " + path);
  if (Init(0) != CUDA_SUCCESS || DeviceGetCount(&devices) != CUDA_SUCCESS || devices == 0)
    throw std::runtime_error(path + " finds no device");
  const auto look_up = [&]<typename Function>(Function& function, const char* name, int version) {
    function = reinterpret_cast<Function>(find(name, version));
  };
  look_up(GraphInstantiateWithFlags, "cuGraphInstantiateWithFlags", 11040);
  look_up(GraphLaunch, "cuGraphLaunch", 10000);
  look_up(GraphExecDestroy, "cuGraphExecDestroy", 10000);
  if (void* controls = dlsym(library, "gpusim_controls"))
    simulator = reinterpret_cast<decltype(&gpusim_controls)>(controls)();
}

void Driver::start_meter() {
  CUcontext primary = nullptr;
  if (DevicePrimaryCtxRetain(&primary, 0) != CUDA_SUCCESS)
    throw std::runtime_error("cannot make a context");
  meter.emplace(*this);
}

FILE* Driver::divert_output() {
  FILE* real = fdopen(dup(STDOUT_FILENO), "w");
  output_ = memfd_create("stdout", 0);
  if (real == nullptr || dup2(output_, STDOUT_FILENO) < 0)
    throw std::runtime_error("cannot divert stdout");
  return real;
}

std::string Driver::output() const {
  std::fflush(stdout);
  std::string text(size_t{1} << 16, '\0');
  text.resize(std::max<ssize_t>(pread(output_, text.data(), text.size(), 0), 0));
  return text;
}

void Driver::close_gate(CUstream stream, int* flag) {
  if (simulator != nullptr) simulator->hold(stream);
  gate_flag_ = flag;
}

bool Driver::open_gate() {
  volatile int* flag = gate_flag_.exchange(nullptr);
  if (flag == nullptr) return false;
  *flag = 1;
  if (simulator != nullptr) simulator->release();
  return true;
}

std::string beside_program(const std::string& name) {
  return (std::filesystem::read_symlink("/proc/self/exe").parent_path() / name).lexically_normal();
}

}  // namespace gpumem::differential
