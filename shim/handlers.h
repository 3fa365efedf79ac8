// The handlers that hooks.def names. Each gets the process, the program's call and its arguments.
#pragma once

#include <tuple>

#include "core/process/process.h"
#include "shim/signatures.h"

namespace gpumem {

template <typename Class, typename... Wanted>
CUresult call_method(Process& process, CUresult (Class::*method)(Forward, Wanted...),
                     Forward forward, const auto& args) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return (process.calls.*method)(forward, std::get<kIndex>(args)...);
  }
  (std::index_sequence_for<Wanted...>());
}

// Calls a method of a class in core/calls, with as many of the arguments as it takes.
template <auto kMethod>
CUresult to(Process& process, Forward forward, auto... args) {
  return call_method(process, kMethod, forward, std::tuple(args...));
}

// The same for a method that takes none. Most rows name one of these.
template <CUresult (WorkCalls::*kMethod)(Forward)>
inline constexpr auto work = [](Process& process, Forward forward, auto... /*args*/) {
  return (process.calls.*kMethod)(forward);
};
inline constexpr auto retry = work<&WorkCalls::retry>;
inline constexpr auto wait_first = work<&WorkCalls::wait_first>;
inline constexpr auto set_up = work<&WorkCalls::set_up>;
inline constexpr auto wait_and_set_up = work<&WorkCalls::wait_and_set_up>;
inline constexpr auto instantiate_graph = work<&WorkCalls::instantiate_graph>;
inline constexpr auto launch = work<&WorkCalls::launch>;
inline constexpr auto launch_on_any_stream = work<&WorkCalls::launch_on_any_stream>;
inline constexpr auto event_in_graph = work<&WorkCalls::put_event_in_graph>;
inline constexpr auto launch_on_host = work<&WorkCalls::launch_on_host>;

// The steps of DIRECT_HOOK rows. Each makes the program's call once, and does what goes with that.
// It gets the process, the call and its arguments.
inline constexpr auto call_once = [](Process& /*process*/, const auto& call, auto... /*args*/) {
  return call();
};

inline constexpr auto launch_once = [](Process& process, const auto& call, auto first,
                                       auto... /*rest*/) {
  if constexpr (std::is_same_v<decltype(first), const CUlaunchConfig*>)
    process.calls.share_events_of(first);
  return process.calls.launch_once(call);
};

// For a function whose effect on streams and memory gpumem cannot follow.
CUresult on_unsupported(Process& process, const auto& call, auto... /*args*/) {
  process.calls.stop_pooling("the program called " + std::string(call.name()));
  return call();
}

// The device address among a copy's arguments, or 0. A struct has one for each end.
CUdeviceptr address_in(auto arg, bool of_source) {
  if constexpr (std::is_same_v<decltype(arg), CUdeviceptr>) return of_source ? 0 : arg;
  if constexpr (requires { arg->srcDevice; }) return of_source ? arg->srcDevice : arg->dstDevice;
  return 0;
}

// For a memset or a copy that takes no stream, once it has succeeded.
CUresult finish_blocking(Process& process, const auto& call, auto... args) {
  return process.calls.finish_blocking_call(
      call.default_stream(), {address_in(args, false)..., address_in(args, true)...});
}

CUresult on_blocking_copy(Process& process, const auto& call, auto... args) {
  GPUMEM_TRY(process.calls.retry(call));
  return finish_blocking(process, call, args...);
}

// The same where a spilled block needs the call's async form. Should that fail, the call itself
// answers.
CUresult queue_if_spilled(Process& process, const auto& call, std::string_view async,
                          auto must_queue, auto... args) {
  GPUMEM_TRY(process.calls.retry([&] {
    const bool is_queued = process.spill.is_on() && must_queue(process.calls) &&
                           call.queue_by(async, args...) == CUDA_SUCCESS;
    return is_queued ? CUDA_SUCCESS : call();
  }));
  return finish_blocking(process, call, args...);
}

constexpr auto on_memset(std::string_view async) {
  return [=](Process& process, const auto& call, CUdeviceptr to, auto... rest) {
    const auto must_queue = [=](const SpilledCalls& calls) { return calls.must_queue(to, to); };
    return queue_if_spilled(process, call, async, must_queue, to, rest...);
  };
}

constexpr auto on_copy(std::string_view async) {
  return [=](Process& process, const auto& call, auto first, auto... rest) {
    Activity::note_possible_wait();
    const auto must_queue = [=](const SpilledCalls& calls) {
      if constexpr (sizeof...(rest) == 0) {
        return calls.must_queue(first);
      } else {
        return calls.must_queue(first, std::get<0>(std::tuple(rest...)));
      }
    };
    return queue_if_spilled(process, call, async, must_queue, first, rest...);
  };
}

// CUDA 12.8's batch calls can also say which copy failed.
inline size_t* index_of_failure(auto first, auto... /*rest*/) {
  if constexpr (std::is_same_v<decltype(first), size_t*>) return first;
  return nullptr;
}

// The driver refuses a batch on the legacy stream, or with flags.
CUresult on_batch_of_ranges(Process& process, Forward forward, CUdeviceptr* to, CUdeviceptr* from,
                            size_t* sizes, size_t count, CUmemcpyAttributes* attributes,
                            size_t* firsts, size_t attribute_count, auto... rest) {
  CUstream stream = stream_among(rest...);
  if (stream == CU_STREAM_LEGACY) return process.calls.wait_first(forward);
  return process.calls.copy_ranges(forward,
                                   {to, from, sizes, count, attributes, firsts, attribute_count},
                                   stream, index_of_failure(rest...));
}

CUresult on_batch_of_boxes(Process& process, const auto& call, size_t count,
                           CUDA_MEMCPY3D_BATCH_OP* copies, auto... rest) {
  CUstream stream = stream_among(rest...);
  const auto flags = std::get<sizeof...(rest) - 2>(std::tuple(rest...));
  if (stream == CU_STREAM_LEGACY || flags != 0 || copies == nullptr)
    return process.calls.wait_first(call);
  const auto one = [&](auto& copy) { return call.with(1, &copy, rest...); };
  return process.calls.copy_boxes(call, one, {copies, count}, stream, index_of_failure(rest...));
}

inline CUresult on_one_range(Process& process, Forward forward, CUdeviceptr to, CUdeviceptr from,
                             size_t size, const CUmemcpyAttributes* attributes, CUstream stream) {
  const size_t first = 0;
  return process.calls.copy_ranges(forward, {&to, &from, &size, 1, attributes, &first, 1}, stream,
                                   nullptr);
}

CUresult on_one_box(Process& process, const auto& call, CUDA_MEMCPY3D_BATCH_OP* box,
                    unsigned long long flags, CUstream stream) {
  if (flags != 0 || box == nullptr) return process.calls.wait_first(call);
  const auto one = [&](auto& copy) { return call.with(&copy, flags, stream); };
  return process.calls.copy_boxes(call, one, {box, 1}, stream, nullptr);
}

CUresult on_context_wait(Process& process, Forward forward, auto /*context*/, CUevent event) {
  return process.calls.make_context_wait(forward, event);
}

CUresult on_begin_capture(Process& process, Forward forward, CUstream stream, auto... rest) {
  return process.calls.begin_capture(forward, stream, capture_mode_among(rest...));
}

inline CUresult on_synchronize_event(Process& process, Forward forward, CUevent event) {
  return process.calls.synchronize_event([&] { return process.calls.complete(forward, event); });
}

// In every version, the device comes last.
CUresult on_create_context(Process& process, Forward forward, CUcontext* handle, auto... rest) {
  return process.calls.ContextCalls::create(forward, handle,
                                            std::get<sizeof...(rest) - 1>(std::tuple(rest...)));
}

CUresult on_create_vdpau_context(Process& process, Forward forward, CUcontext* handle,
                                 unsigned /*flags*/, CUdevice ordinal, auto... /*rest*/) {
  return on_create_context(process, forward, handle, ordinal);
}

CUresult on_get_address_range(Process& process, const auto& call, CUdeviceptr* base, size_t* size,
                              CUdeviceptr address) {
  const auto query = [&](CUdeviceptr other) { return call.with(base, size, other); };
  GPUMEM_TRY(process.calls.get_range(query, base, size, address));
  if (const auto spilled = process.calls.spilled_at(address)) {
    if (base != nullptr) *base = spilled->span.start;
    if (size != nullptr) *size = spilled->span.size();
  }
  return CUDA_SUCCESS;
}

// The driver takes memory from a cuMemCreate that has spilled for the host's.
inline CUresult get_attributes(Process& process, PointerCalls::Query query, unsigned count,
                               const CUpointer_attribute* attributes, void* const* values,
                               CUdeviceptr address) {
  GPUMEM_TRY(process.calls.get_attributes(query, count, attributes, values, address));
  process.calls.correct_if_spilled(count, attributes, values, address);
  return CUDA_SUCCESS;
}

CUresult on_get_pointer_attribute(Process& process, const auto& call, void* value,
                                  CUpointer_attribute attribute, CUdeviceptr address) {
  const auto query = [&](CUdeviceptr other) { return call.with(value, attribute, other); };
  return get_attributes(process, query, 1, &attribute, &value, address);
}

CUresult on_get_pointer_attributes(Process& process, const auto& call, unsigned count,
                                   CUpointer_attribute* attributes, void** values,
                                   CUdeviceptr address) {
  const auto query = [&](CUdeviceptr other) { return call.with(count, attributes, values, other); };
  return get_attributes(process, query, count, attributes, values, address);
}

CUresult on_get_device_pointer(Process& process, const auto& call, CUdeviceptr* answer,
                               void* pointer, unsigned flags) {
  const auto query = [&](CUdeviceptr other) { return call.with(answer, to_pointer(other), flags); };
  return process.calls.ask_about_pinned(query, to_address(pointer));
}

CUresult on_get_pinned_flags(Process& process, const auto& call, unsigned* flags, void* pointer) {
  const auto query = [&](CUdeviceptr other) { return call.with(flags, to_pointer(other)); };
  return process.calls.get_pinned_flags(query, flags, to_address(pointer));
}

CUresult on_attach_managed(Process& process, const auto& call, CUstream stream, CUdeviceptr address,
                           size_t length, unsigned flags) {
  const auto attach = [&](size_t other) { return call.with(stream, address, other, flags); };
  return process.calls.attach_managed(attach, address, length);
}

}  // namespace gpumem
