// Copies between the host and a device.
#include <cstring>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

// A copy to memory that is not pinned ends before the call returns.
CUresult copy_to_host(void* host, CUdeviceptr device, size_t bytes, CUstream stream, bool waits) {
  SIM_TRY(begin_work(stream));
  SIM_REQUIRE(bytes == 0 || (host != nullptr && device != 0));
  require_reachable(stream, device, bytes);
  const auto target = reinterpret_cast<CUdeviceptr>(host);
  submit(stream, {{device, bytes, false}, {target, bytes, true}},
         [=] { std::memcpy(host, to_pointer(device), bytes); });
  if (!waits && allocation_at(target) != nullptr) return CUDA_SUCCESS;
  return wait_for(stream->clock, stream->context);
}

bool is_on_host(CUdeviceptr address) {
  const auto* found = allocation_at(address);
  return found == nullptr || found->second.kind == Allocation::Kind::kPinned;
}

}  // namespace

// Unconfirmed: bytes that are not pinned are staged before the call returns, and arrive later. Only
// a copy of pinned bytes waits.
CUresult copy_to_device(CUdeviceptr device, const void* host, size_t bytes, CUstream stream,
                        bool waits) {
  SIM_TRY(begin_work(stream));
  if (bytes == 0) return CUDA_SUCCESS;
  SIM_REQUIRE(host != nullptr && device != 0);
  require_reachable(stream, device, bytes);
  const auto source = reinterpret_cast<CUdeviceptr>(host);
  if (allocation_at(source) == nullptr) {
    const std::string staged(static_cast<const char*>(host), bytes);
    return submit(stream, {{device, bytes, true}},
                  [=] { std::memcpy(to_pointer(device), staged.data(), bytes); });
  }
  submit(stream, {{source, bytes, false}, {device, bytes, true}},
         [=] { std::memcpy(to_pointer(device), host, bytes); });
  return waits ? wait_for(stream->clock, stream->context) : CUDA_SUCCESS;
}

// Unconfirmed: between two places on the host, it waits for the stream and then copies.
CUresult copy_either_way(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream,
                         bool waits) {
  if (!is_on_host(from)) {
    return is_on_host(to) ? copy_to_host(to_pointer(to), from, bytes, stream, waits)
                          : copy_on_devices(to, from, bytes, stream);
  }
  if (!is_on_host(to)) return copy_to_device(to, to_pointer(from), bytes, stream, waits);
  SIM_TRY(begin_work(stream));
  if (bytes == 0 || stream->capture) return CUDA_SUCCESS;
  SIM_REQUIRE(to != 0 && from != 0);
  submit(stream, {{from, bytes, false}, {to, bytes, true}},
         [=] { std::memmove(to_pointer(to), to_pointer(from), bytes); });
  return wait_for(stream->clock, stream->context);
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuMemcpyDtoH(void* host, CUdeviceptr device, size_t bytes) {
  SIM_ENTER();
  return copy_to_host(host, device, bytes, CU_STREAM_LEGACY, true);
}

CUresult cuMemcpyDtoHAsync(void* host, CUdeviceptr device, size_t bytes, CUstream stream) {
  SIM_ENTER();
  return copy_to_host(host, device, bytes, stream, false);
}

CUresult cuMemcpyHtoD(CUdeviceptr device, const void* host, size_t bytes) {
  SIM_ENTER();
  return copy_to_device(device, host, bytes, CU_STREAM_LEGACY, true);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr device, const void* host, size_t bytes, CUstream stream) {
  SIM_ENTER();
  return copy_to_device(device, host, bytes, stream, false);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  SIM_ENTER();
  return copy_either_way(to, from, bytes, CU_STREAM_LEGACY, true);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_ENTER();
  return copy_either_way(to, from, bytes, stream, false);
}

// Only between pointers of type "unified", and from their starts. Any other box is not copied.
CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* box, CUstream stream) {
  SIM_ENTER();
  if (box == nullptr || box->srcMemoryType != CU_MEMORYTYPE_UNIFIED ||
      box->dstMemoryType != CU_MEMORYTYPE_UNIFIED)
    return CUDA_SUCCESS;
  for (size_t z = 0; z < box->Depth; ++z) {
    for (size_t y = 0; y < box->Height; ++y) {
      SIM_TRY(copy_either_way(box->dstDevice + (z * box->dstHeight + y) * box->dstPitch,
                              box->srcDevice + (z * box->srcHeight + y) * box->srcPitch,
                              box->WidthInBytes, stream, false));
    }
  }
  return CUDA_SUCCESS;
}
