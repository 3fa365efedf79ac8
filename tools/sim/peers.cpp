// Peer access, and copies from device memory to device memory. Only cuMemcpyDtoD on mapped host
// pages blocks the host.
// Unconfirmed: all that concerns two cards. It follows NVIDIA's documentation where that speaks.
#include <cstring>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

// One end of a copy. A peer copy also names the context that the bytes are in.
struct End {
  CUdeviceptr address;
  CUcontext context = nullptr;
};

bool are_peers(int device, int other) {
  return device != other && !machine().has_trait("no_peers");
}

bool has_host_pages(CUdeviceptr address) {
  const Allocation& memory = allocation_at(address)->second;
  return memory.kind == Allocation::Kind::kMapped && memory.device == kHost;
}

// The bytes must lie in one allocation, or in mappings that follow one another.
CUresult check_end(const End& end, size_t bytes) {
  for (size_t checked = 0; checked < bytes;) {
    const auto* found = allocation_at(end.address + checked);
    SIM_REQUIRE(found != nullptr);
    const Allocation& memory = found->second;
    const bool is_mapped = memory.kind == Allocation::Kind::kMapped;
    const bool on_one_card = memory.kind != Allocation::Kind::kPinned &&
                             memory.kind != Allocation::Kind::kManaged && memory.device >= 0;
    SIM_REQUIRE(end.context == nullptr || !on_one_card || memory.device == end.context->device);
    SIM_REQUIRE(!is_mapped || !memory.readers.empty());
    SIM_REQUIRE(is_mapped || checked == 0);
    checked = found->first + memory.bytes - end.address;
    SIM_REQUIRE(is_mapped || checked >= bytes);
  }
  return CUDA_SUCCESS;
}

// Unconfirmed: a copy needs no peer access. Without it the bytes go through the host, and the
// context that owns them does its half, so that a wait for that context covers the copy. Mapped and
// pool memory has no context, so nothing covers its copy but the stream: the stricter guess.
CUresult copy_between(const End& to, const End& from, size_t bytes, CUstream stream) {
  if (bytes == 0 || stream->capture) return CUDA_SUCCESS;
  SIM_TRY(check_end(to, bytes));
  SIM_TRY(check_end(from, bytes));
  submit(stream, {{from.address, bytes, false}, {to.address, bytes, true}},
         [=] { std::memmove(to_pointer(to.address), to_pointer(from.address), bytes); });
  for (const End& end : {to, from}) {
    const Allocation& memory = allocation_at(end.address)->second;
    if (memory.context != nullptr && !can_reach(stream->context, memory)) {
      merge(memory.context->all, stream->clock);
    }
  }
  return CUDA_SUCCESS;
}

// Unconfirmed: without a stream, a peer copy takes its turn in the legacy streams of both contexts
// and of the current one.
CUresult peer_copy(CUcontext to, CUcontext from, CUstream stream, bool takes_turn,
                   const std::function<CUresult(CUstream)>& copy) {
  SIM_TRY(begin_work(stream));
  SIM_TRY(check(to));
  SIM_TRY(check(from));
  if (!takes_turn) return copy(stream);
  for (CUcontext context : {to, from}) advance(stream, next_clock(context->legacy));
  SIM_TRY(copy(stream));
  for (CUcontext context : {to, from}) advance(context->legacy, stream->clock);
  return CUDA_SUCCESS;
}

CUresult copy_rows(const CUDA_MEMCPY3D_PEER& box, CUstream stream) {
  for (size_t z = 0; z < box.Depth; ++z) {
    for (size_t y = 0; y < box.Height; ++y) {
      const size_t to_row = (box.dstZ + z) * box.dstHeight + box.dstY + y;
      const size_t from_row = (box.srcZ + z) * box.srcHeight + box.srcY + y;
      const End to{box.dstDevice + to_row * box.dstPitch + box.dstXInBytes, box.dstContext};
      const End from{box.srcDevice + from_row * box.srcPitch + box.srcXInBytes, box.srcContext};
      SIM_TRY(copy_between(to, from, box.WidthInBytes, stream));
    }
  }
  return CUDA_SUCCESS;
}

// Only between device pointers: there are no arrays here.
CUresult peer_copy_box(const CUDA_MEMCPY3D_PEER* box, CUstream stream, bool takes_turn) {
  SIM_REQUIRE(box != nullptr);
  for (const CUmemorytype type : {box->dstMemoryType, box->srcMemoryType}) {
    SIM_REQUIRE(type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED);
  }
  return peer_copy(box->dstContext, box->srcContext, stream, takes_turn,
                   [&](CUstream resolved) { return copy_rows(*box, resolved); });
}

}  // namespace

CUresult copy_on_devices(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_TRY(begin_work(stream));
  return copy_between({to}, {from}, bytes, stream);
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuDeviceCanAccessPeer(int* can_access, CUdevice device, CUdevice peer) {
  SIM_ENTER_INFALLIBLE();
  if (!machine().has_device(device) || !machine().has_device(peer))
    return CUDA_ERROR_INVALID_DEVICE;
  *can_access = are_peers(device, peer) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext owner, unsigned flags) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  SIM_TRY(check(owner));
  SIM_REQUIRE(flags == 0);
  if (!are_peers(current_context()->device, owner->device))
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  const bool is_new = current_context()->root()->reaches.insert(owner->root()).second;
  return is_new ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

// Unconfirmed: it waits for the work that may be using the access.
CUresult cuCtxDisablePeerAccess(CUcontext owner) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  SIM_TRY(check(owner));
  CUcontext context = current_context()->root();
  if (!context->reaches.contains(owner->root())) return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
  SIM_TRY(wait_for(context->all, context));
  context->reaches.erase(owner->root());
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  SIM_ENTER();
  CUstream stream = CU_STREAM_LEGACY;
  SIM_TRY(copy_on_devices(to, from, bytes, stream));
  if (bytes == 0 || (!has_host_pages(to) && !has_host_pages(from))) return CUDA_SUCCESS;
  SIM_TRY(begin_work(stream));
  return wait_for(stream->clock, stream->context);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_ENTER();
  return copy_on_devices(to, from, bytes, stream);
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                      CUcontext from_context, size_t bytes) {
  SIM_ENTER();
  return peer_copy(to_context, from_context, CU_STREAM_LEGACY, true, [&](CUstream resolved) {
    return copy_between({to, to_context}, {from, from_context}, bytes, resolved);
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream) {
  SIM_ENTER();
  return peer_copy(to_context, from_context, stream, false, [&](CUstream resolved) {
    return copy_between({to, to_context}, {from, from_context}, bytes, resolved);
  });
}

CUresult cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER* box) {
  SIM_ENTER();
  return peer_copy_box(box, CU_STREAM_LEGACY, true);
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER* box, CUstream stream) {
  SIM_ENTER();
  return peer_copy_box(box, stream, false);
}
