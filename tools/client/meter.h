// What is really held. cuMemGetInfo cannot say, since under gpumem it counts idle bytes as free.
#pragma once

#include <unistd.h>

#include <array>
#include <fstream>
#include <stdexcept>

#include "tools/client/cuda_api.h"
#include "tools/sim/control.h"

namespace gpumem {

// Measures growth on device 0 and in pinned memory, from when it is made. The simulated driver
// gives exact figures. On a GPU, NVML counts every process on the card, all that this process has
// resident stands for its pinned memory, and a peak is the highest that was sampled.
// No lock: one thread at a time.
class Meter {
 public:
  // Throws std::runtime_error if the driver is real and NVML cannot measure its card.
  explicit Meter(const CudaApi& cuda) {
    if (void* controls = dlsym(cuda.library, "gpusim_controls")) {
      simulator_ = reinterpret_cast<decltype(&gpusim_controls)>(controls)();
      simulator_->reset_peaks();
    } else {
      open_nvml(cuda);
    }
    first_ = peak_ = read();
  }

  int64_t card() { return sample().card - first_.card; }
  int64_t pinned() { return sample().pinned - first_.pinned; }
  int64_t card_peak() const {
    return (simulator_ != nullptr ? int64_t(simulator_->peak_bytes(0)) : peak_.card) - first_.card;
  }
  int64_t pinned_peak() const {
    return (simulator_ != nullptr ? int64_t(simulator_->peak_pinned_bytes()) : peak_.pinned) -
           first_.pinned;
  }

  struct Held {
    int64_t card = 0;
    int64_t pinned = 0;
  };
  Held sample() {
    const Held held = read();
    peak_ = {std::max(peak_.card, held.card), std::max(peak_.pinned, held.pinned)};
    return held;
  }

 private:
  struct NvmlMemory {
    unsigned long long total, free, used;
  };

  void open_nvml(const CudaApi& cuda) {
    void* nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (nvml == nullptr) throw std::runtime_error("cannot load NVML");
    const auto start = reinterpret_cast<int (*)()>(dlsym(nvml, "nvmlInit_v2"));
    const auto find = reinterpret_cast<int (*)(const char*, void**)>(
        dlsym(nvml, "nvmlDeviceGetHandleByPciBusId_v2"));
    get_memory_ = reinterpret_cast<decltype(get_memory_)>(dlsym(nvml, "nvmlDeviceGetMemoryInfo"));
    std::array<char, 32> bus{};
    if (cuda.DeviceGetPCIBusId(bus.data(), bus.size(), 0) != CUDA_SUCCESS || start() != 0 ||
        find(bus.data(), &card_) != 0)
      throw std::runtime_error("NVML cannot find the card");
  }

  Held read() const {
    if (simulator_ != nullptr)
      return {int64_t(simulator_->used_bytes(0)), int64_t(simulator_->pinned_bytes())};
    NvmlMemory memory{};
    if (get_memory_(card_, &memory) != 0) throw std::runtime_error("NVML cannot measure the card");
    int64_t mapped_pages = 0;
    int64_t resident_pages = 0;
    std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
    return {int64_t(memory.used), resident_pages * sysconf(_SC_PAGESIZE)};
  }

  const GpusimControls* simulator_ = nullptr;
  void* card_ = nullptr;
  int (*get_memory_)(void*, NvmlMemory*) = nullptr;
  Held first_;
  Held peak_;
};

}  // namespace gpumem
