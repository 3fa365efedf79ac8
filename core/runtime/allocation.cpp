#include "core/runtime/allocation.h"

#include <cstring>

#include "core/runtime/out_of_memory.h"
#include "core/runtime/trim.h"

namespace gpumem {
namespace {

// All ones is a NaN in every floating-point format, and a huge or negative integer.
std::optional<unsigned char> fill_byte() {
  const Fill fill = runtime().settings.fill;
  if (fill == Fill::kOff) return std::nullopt;
  return fill == Fill::kZero ? 0 : 0xFF;
}

}  // namespace

bool driver_may_refuse() {
  if (runtime().order.captures.may_forbid_caller()) return true;
  // The cheapest call that fails once a kernel has faulted.
  CUstreamCaptureStatus status{};
  return driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &status) != CUDA_SUCCESS;
}

CUresult allocate_on(Device& device, size_t bytes, CUdeviceptr* address, Forward attempt) {
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  if (device.take_quota(bytes)) {
    result = retry_out_of_memory(&device, bytes, attempt);
    if (result != CUDA_SUCCESS) device.return_quota(bytes);
  }
  if (result != CUDA_SUCCESS) {
    *address = 0;
    device.account.statistics.failures.add();
    return result;
  }
  if (device.limit) trim_to_limit(device);
  return CUDA_SUCCESS;
}

void fill_on_stream(Address address, size_t bytes, CUstream stream) {
  if (const auto byte = fill_byte()) driver.cuMemsetD8Async(address, *byte, bytes, stream);
}

void fill_now(Address address, size_t bytes, Context& context) {
  if (!fill_byte()) return;
  const RelaxedCapture relaxed;
  CUstream stream = nullptr;
  if (context.own_stream(stream) != CUDA_SUCCESS) return;
  fill_on_stream(address, bytes, stream);
  driver.cuStreamSynchronize(stream);
}

void fill_host(void* pointer, size_t bytes) {
  if (const auto byte = fill_byte()) std::memset(pointer, *byte, bytes);
}

}  // namespace gpumem
