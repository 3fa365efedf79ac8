// Handlers that many hooks share, and those that only pick out the arguments that core wants.
#pragma once

#include "core/base/cancellation.h"
#include "core/runtime/async_memory.h"
#include "core/runtime/bypass.h"
#include "core/runtime/device_memory.h"
#include "core/runtime/lifecycle.h"
#include "core/runtime/mapped_memory.h"
#include "core/runtime/other_calls.h"
#include "core/runtime/out_of_memory.h"
#include "core/runtime/pinned_memory.h"
#include "core/runtime/pointers.h"
#include "core/runtime/pool_controls.h"
#include "core/runtime/recording.h"
#include "core/runtime/streams.h"
#include "shim/signatures.h"

namespace gpumem {

template <CUresult (*kHandler)(Forward)>
inline constexpr auto without_arguments =
    [](Forward forward, auto... /*args*/) { return kHandler(forward); };

template <CUresult (*kHandler)(Forward, CUstream)>
inline constexpr auto on_stream =
    [](Forward forward, CUstream stream, auto... /*rest*/) { return kHandler(forward, stream); };

CUresult on_create_stream(Forward forward, CUstream* stream, unsigned flags, auto... /*priority*/) {
  return create_stream(forward, stream, flags);
}

inline CUresult on_create_green_stream(Forward forward, CUstream* stream, CUgreenCtx /*green*/,
                                       unsigned flags, int /*priority*/) {
  return create_stream(forward, stream, flags);
}

CUresult on_begin_capture(Forward forward, CUstream stream, auto... rest) {
  return begin_capture(forward, stream, capture_mode_among(rest...));
}

// For a function whose effect on streams and memory gpumem cannot follow.
CUresult on_unsupported(const auto& call, auto... /*args*/) {
  stop_pooling("the program called " + std::string(call.name()));
  return call();
}

inline constexpr auto retry = without_arguments<retry_on_any_device>;
inline constexpr auto wait_first = without_arguments<complete_waits_and_retry>;
inline constexpr auto launch = without_arguments<launch_work>;
inline constexpr auto launch_on_any_stream = without_arguments<launch_work_on_any_stream>;
inline constexpr auto launch_on_host = without_arguments<launch_host_callback>;

inline Address as_address(CUdeviceptr address) { return address; }
inline Address as_address(const void* pointer) { return to_address(pointer); }

template <Call kCall, auto kAllocate>
CUresult allocates(Forward forward, auto* result, size_t bytes, auto... rest) {
  if (in_host_callback()) return forward();
  const NoCancellation no_cancellation;
  return record_allocation(
      kCall, stream_among(rest...), bytes,
      [&] { return result == nullptr ? 0 : as_address(*result); },
      [&] { return kAllocate(forward, result, bytes, rest...); });
}

template <Call kCall, auto kFree>
CUresult frees(Forward forward, auto block, auto... rest) {
  if (in_host_callback()) return forward();
  const NoCancellation no_cancellation;
  return record_free(kCall, stream_among(rest...), as_address(block),
                     [&] { return kFree(forward, block, rest...); });
}

inline CUresult on_allocate_async(Forward forward, CUdeviceptr* address, size_t bytes,
                                  CUstream stream) {
  if (allocate_async_and_record(address, bytes, stream)) return CUDA_SUCCESS;
  return allocates<Call::kMallocAsync, allocate_async>(forward, address, bytes, stream);
}

inline CUresult on_free_async(Forward forward, CUdeviceptr address, CUstream stream) {
  if (free_async_and_record(address, stream)) return CUDA_SUCCESS;
  return frees<Call::kFreeAsync, free_async>(forward, address, stream);
}

inline CUresult on_allocate_pitched(Forward forward, CUdeviceptr* address, size_t* pitch,
                                    size_t width, size_t height, unsigned element_size) {
  const NoCancellation no_cancellation;
  return record_allocation(
      Call::kMallocPitch, nullptr, width * height,
      [&] { return address == nullptr ? 0 : *address; },
      [&] { return allocate_pitched(forward, address, pitch, width, height, element_size); });
}

inline CUresult on_allocate_host(Forward forward, void** pointer, size_t bytes,
                                 unsigned flags = 0) {
  return allocates<Call::kMallocHost, allocate_pinned>(forward, pointer, bytes, flags);
}

inline CUresult on_find_pool(Forward forward, CUmemoryPool* /*pool*/, CUdevice ordinal) {
  return find_pool(forward, ordinal);
}

inline CUresult on_find_pool_at(Forward forward, CUmemoryPool* /*pool*/,
                                const CUmemLocation* location, CUmemAllocationType type) {
  return find_pool(forward, device_of_pool(location, type));
}

inline CUresult on_choose_pool(Forward forward, CUdevice ordinal, CUmemoryPool /*pool*/) {
  return choose_pool(forward, ordinal);
}

inline CUresult on_choose_pool_at(Forward forward, const CUmemLocation* location,
                                  CUmemAllocationType type, CUmemoryPool /*pool*/) {
  return choose_pool(forward, device_of_pool(location, type));
}

CUresult on_get_address_range(const auto& call, CUdeviceptr* base, size_t* size,
                              CUdeviceptr address) {
  const auto query = [&](CUdeviceptr other) { return call.with(base, size, other); };
  return get_address_range(query, base, size, address);
}

CUresult on_get_pointer_attribute(const auto& call, void* value, CUpointer_attribute attribute,
                                  CUdeviceptr address) {
  const auto query = [&](CUdeviceptr other) { return call.with(value, attribute, other); };
  return get_pointer_attributes(query, 1, &attribute, &value, address);
}

CUresult on_get_pointer_attributes(const auto& call, unsigned count,
                                   CUpointer_attribute* attributes, void** values,
                                   CUdeviceptr address) {
  const auto query = [&](CUdeviceptr other) { return call.with(count, attributes, values, other); };
  return get_pointer_attributes(query, count, attributes, values, address);
}

CUresult on_host_pointer_query(Forward forward, auto* /*answer*/, void* pointer,
                               auto... /*flags*/) {
  return refuse_if_freed(forward, to_address(pointer));
}

CUresult on_export_range(Forward forward, void* /*handle*/, CUdeviceptr address, auto... /*rest*/) {
  return export_for_rdma(forward, address);
}

// In every version, the device comes last.
CUresult on_create_context(Forward forward, CUcontext* handle, auto... rest) {
  return create_context(forward, handle, std::get<sizeof...(rest) - 1>(std::tuple(rest...)));
}

CUresult on_create_vdpau_context(Forward forward, CUcontext* handle, unsigned /*flags*/,
                                 CUdevice ordinal, auto... /*rest*/) {
  return create_context(forward, handle, ordinal);
}

inline CUresult on_create_green_context(Forward forward, CUgreenCtx* green,
                                        CUdevResourceDesc /*resources*/, CUdevice ordinal,
                                        unsigned /*flags*/) {
  return create_green_context(forward, green, ordinal);
}

}  // namespace gpumem
