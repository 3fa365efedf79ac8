#include "core/report/frameworks.h"

#include <array>
#include <cstdlib>

#include "core/os/output.h"

namespace gpumem {
namespace {

struct Framework {
  const char* name;
  const char* mapped_file;
  const char* off_variable;  // If this is set, the user has chosen how it allocates.
};

constexpr std::array kFrameworks{
    Framework{"PyTorch", "/libc10_cuda.so", "PYTORCH_NO_CUDA_MEMORY_CACHING"},
    Framework{"CuPy", "/cupy/cuda/memory.", nullptr},
    Framework{"JAX", "/xla_cuda_plugin.so", "XLA_PYTHON_CLIENT_ALLOCATOR"}};

constinit std::array<bool, kFrameworks.size()> is_turned_off{};

}  // namespace

void note_framework_settings() {
  for (size_t i = 0; i < kFrameworks.size(); ++i) {
    const char* variable = kFrameworks[i].off_variable;
    is_turned_off[i] = variable != nullptr && std::getenv(variable) != nullptr;
  }
}

std::vector<std::string> notes_on_frameworks() {
  // Not dl_iterate_phdr: a fork while another thread is in that leaves the child's loader locked.
  const std::string files = contents_of("/proc/self/maps");
  std::vector<std::string> notes;
  for (const Framework& each : kFrameworks) {
    if (files.find(each.mapped_file) == std::string::npos) continue;
    if (is_turned_off[&each - kFrameworks.data()]) continue;
    notes.push_back(
        std::string(each.name) +
        "'s own pool seems to hide its allocations. These figures are for what that pool "
        "took, and a call site is the line that made it grow.");
  }
  return notes;
}

}  // namespace gpumem
