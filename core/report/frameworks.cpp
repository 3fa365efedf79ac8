#include "core/report/frameworks.h"

#include <array>
#include <cstdlib>

#include "core/os/output.h"

namespace gpumem {
namespace {

struct Framework {
  const char* name;
  const char* mapped_file;
  const char* off_variable;  // If this is set, the user has already seen to it.
  const char* remedy;
};

constexpr std::array kFrameworks{
    Framework{
        "PyTorch", "/libc10_cuda.so", "PYTORCH_NO_CUDA_MEMORY_CACHING",
        "set PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync or PYTORCH_NO_CUDA_MEMORY_CACHING=1"},
    Framework{"CuPy", "/cupy/cuda/memory.", nullptr, "call cupy.cuda.set_allocator(None)"},
    Framework{
        "JAX", "/xla_cuda_plugin.so", "XLA_PYTHON_CLIENT_ALLOCATOR",
        "set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async and XLA_PYTHON_CLIENT_PREALLOCATE=false"}};

}  // namespace

std::vector<std::string> notes_on_frameworks() {
  // Not dl_iterate_phdr: a fork while another thread is in that leaves the child's loader locked.
  const std::string files = contents_of("/proc/self/maps");
  std::vector<std::string> notes;
  for (const Framework& each : kFrameworks) {
    if (files.find(each.mapped_file) == std::string::npos) continue;
    if (each.off_variable != nullptr && std::getenv(each.off_variable) != nullptr) continue;
    notes.push_back(std::string(each.name) +
                    "'s own pool seems to hide its allocations. To turn it off, " + each.remedy +
                    ".");
  }
  return notes;
}

}  // namespace gpumem
