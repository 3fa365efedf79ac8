// The variants in which the null stream is the calling thread's own.
#include "tools/sim/machine.h"

namespace {

CUstream own(CUstream stream) { return stream == nullptr ? CU_STREAM_PER_THREAD : stream; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

CUresult cuMemAllocAsync_ptsz(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return cuMemAllocAsync(address, bytes, own(stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
  return cuMemFreeAsync(address, own(stream));
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
                                      CUstream stream) {
  return cuMemAllocFromPoolAsync(address, bytes, pool, own(stream));
}

CUresult cuMemcpyDtoH_v2_ptds(void* host, CUdeviceptr device, size_t bytes) {
  SIM_TRY(cuMemcpyDtoHAsync(host, device, bytes, CU_STREAM_PER_THREAD));
  return cuStreamSynchronize(CU_STREAM_PER_THREAD);
}

CUresult cuMemcpyHtoD_v2_ptds(CUdeviceptr device, const void* host, size_t bytes) {
  SIM_ENTER();
  return gpusim::copy_to_device(device, host, bytes, CU_STREAM_PER_THREAD, true);
}

CUresult cuMemcpyDtoD_v2_ptds(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoDAsync(to, from, bytes, CU_STREAM_PER_THREAD);
}

CUresult cuMemcpyPeer_ptds(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes) {
  return cuMemcpyPeerAsync(to, to_context, from, from_context, bytes, CU_STREAM_PER_THREAD);
}

CUresult cuMemcpyDtoHAsync_v2_ptsz(void* host, CUdeviceptr device, size_t bytes, CUstream stream) {
  return cuMemcpyDtoHAsync(host, device, bytes, own(stream));
}

CUresult cuMemcpyHtoDAsync_v2_ptsz(CUdeviceptr device, const void* host, size_t bytes,
                                   CUstream stream) {
  return cuMemcpyHtoDAsync(device, host, bytes, own(stream));
}

CUresult cuMemcpyDtoDAsync_v2_ptsz(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                                   CUstream stream) {
  return cuMemcpyDtoDAsync(to, from, bytes, own(stream));
}

CUresult cuMemcpyPeerAsync_ptsz(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                                CUcontext from_context, size_t bytes, CUstream stream) {
  return cuMemcpyPeerAsync(to, to_context, from, from_context, bytes, own(stream));
}

CUresult cuMemcpy_ptds(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  SIM_ENTER();
  return gpusim::copy_either_way(to, from, bytes, CU_STREAM_PER_THREAD, true);
}

CUresult cuMemcpyAsync_ptsz(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return cuMemcpyAsync(to, from, bytes, own(stream));
}

CUresult cuMemcpy3DPeer_ptds(const CUDA_MEMCPY3D_PEER* box) {
  return cuMemcpy3DPeerAsync(box, CU_STREAM_PER_THREAD);
}

CUresult cuMemcpy3DPeerAsync_ptsz(const CUDA_MEMCPY3D_PEER* box, CUstream stream) {
  return cuMemcpy3DPeerAsync(box, own(stream));
}

CUresult cuLaunchHostFunc_ptsz(CUstream stream, CUhostFn function, void* data) {
  return cuLaunchHostFunc(own(stream), function, data);
}

CUresult cuStreamQuery_ptsz(CUstream stream) { return cuStreamQuery(own(stream)); }

CUresult cuStreamGetCtx_ptsz(CUstream stream, CUcontext* context) {
  return cuStreamGetCtx(own(stream), context);
}

CUresult cuStreamGetId_ptsz(CUstream stream, unsigned long long* id) {
  return cuStreamGetId(own(stream), id);
}

CUresult cuStreamIsCapturing_ptsz(CUstream stream, CUstreamCaptureStatus* status) {
  return cuStreamIsCapturing(own(stream), status);
}

CUresult cuMemsetD8_v2_ptds(CUdeviceptr address, unsigned char value, size_t bytes) {
  return cuMemsetD8Async(address, value, bytes, CU_STREAM_PER_THREAD);
}

CUresult cuMemsetD8Async_ptsz(CUdeviceptr address, unsigned char value, size_t bytes,
                              CUstream stream) {
  return cuMemsetD8Async(address, value, bytes, own(stream));
}

CUresult cuEventRecord_ptsz(CUevent event, CUstream stream) {
  return cuEventRecord(event, own(stream));
}

CUresult cuEventRecordWithFlags_ptsz(CUevent event, CUstream stream, unsigned flags) {
  return cuEventRecordWithFlags(event, own(stream), flags);
}

CUresult cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags) {
  return cuStreamWaitEvent(own(stream), event, flags);
}

CUresult cuStreamSynchronize_ptsz(CUstream stream) { return cuStreamSynchronize(own(stream)); }

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode) {
  return cuStreamBeginCapture(own(stream), mode);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph* graph) {
  return cuStreamEndCapture(own(stream), graph);
}

CUresult cuLaunchKernel_ptsz(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned shared_bytes, CUstream stream, void** parameters,
                             void** extra) {
  return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                        own(stream), parameters, extra);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
