// The kernels of kernels.cu, and memsets.
#include <array>
#include <cstring>

#include "tools/sim/kernel_arguments.h"
#include "tools/sim/machine.h"

struct CUfunc_st {  // NOLINT(readability-identifier-naming)
  enum class Data { kUnused, kRead, kWritten };
  std::string_view name;
  Data data;
  void (*run)(CUcontext root, const KernelArguments& arguments);
};

namespace gpusim {
namespace {

void for_each_word(const KernelArguments& arguments, const auto& visit) {
  for (size_t offset = 0; offset + sizeof(int) <= arguments.bytes; offset += arguments.stride) {
    visit(*static_cast<int*>(to_pointer(arguments.data + offset)));
  }
}

void run_fill(CUcontext /*root*/, const KernelArguments& arguments) {
  for_each_word(arguments, [&](int& word) { word = arguments.value; });
}

void run_check(CUcontext /*root*/, const KernelArguments& arguments) {
  for_each_word(arguments, [&](int word) {
    if (word != arguments.value) ++*static_cast<int*>(to_pointer(arguments.mismatches));
  });
}

void run_say(CUcontext root, const KernelArguments& arguments) {
  root->printed += "say " + std::to_string(arguments.value) + "\n";
}

void run_fault(CUcontext root, const KernelArguments& /*arguments*/) { fault_device(root->device); }

std::array<CUfunc_st, 4> kernels{{{"fill", CUfunc_st::Data::kWritten, run_fill},
                                  {"check", CUfunc_st::Data::kRead, run_check},
                                  {"say", CUfunc_st::Data::kUnused, run_say},
                                  {"fault", CUfunc_st::Data::kUnused, run_fault}}};

}  // namespace
}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  SIM_ENTER();
  for (CUfunc_st& kernel : kernels) {
    if (name == nullptr || kernel.name != name) continue;
    *function = &kernel;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}

// Unconfirmed: a variable belongs to no context.
// The variable named "managed" is; any other is not.
CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* /*bytes*/, CUmodule /*module*/,
                           const char* name) {
  SIM_ENTER();
  SIM_REQUIRE(address != nullptr);
  *address = new_addresses(sizeof(int));
  if (*address == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  Allocation& variable = machine().allocations[*address];
  variable.bytes = sizeof(int);
  if (std::string_view(name) == "managed") variable.kind = Allocation::Kind::kManaged;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned /*grid_x*/, unsigned /*grid_y*/,
                        unsigned /*grid_z*/, unsigned /*block_x*/, unsigned /*block_y*/,
                        unsigned /*block_z*/, unsigned /*shared_bytes*/, CUstream stream,
                        void** parameters, void** /*extra*/) {
  SIM_ENTER();
  SIM_TRY(begin_work(stream));
  SIM_REQUIRE(function != nullptr);
  wait_for_frees_in(stream->context);
  const auto arguments = *static_cast<const KernelArguments*>(parameters[0]);
  std::vector<Access> accesses;
  if (function->data != CUfunc_st::Data::kUnused) {
    require_reachable(stream, arguments.data, arguments.bytes);
    accesses.push_back(
        {arguments.data, arguments.bytes, function->data == CUfunc_st::Data::kWritten});
  }
  return submit(stream, accesses,
                [=, root = stream->context->root()] { function->run(root, arguments); });
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t bytes) {
  return cuMemsetD8Async(address, value, bytes, CU_STREAM_LEGACY);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  SIM_ENTER();
  SIM_TRY(begin_work(stream));
  require_reachable(stream, address, bytes);
  return submit(stream, {{address, bytes, true}},
                [=] { std::memset(to_pointer(address), value, bytes); });
}
