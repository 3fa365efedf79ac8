// The way to the driver for launches and the other calls that programs make most often.
#pragma once

#include "shim/dispatch.h"

namespace gpumem {

// A step makes the program's call once, and does what goes with that. It gets the process, the call
// and its arguments.
inline constexpr auto call_once = [](Process& /*process*/, const auto& call, auto... /*args*/) {
  return call();
};

inline constexpr auto launch_once = [](Process& process, const auto& call, auto first,
                                       auto... /*rest*/) {
  if constexpr (std::is_same_v<decltype(first), const CUlaunchConfig*>)
    process.calls.share_events_of(first);
  return process.calls.launch_once(call);
};

// Takes `kStep`, and again while it runs out of memory. Unlike dispatch(), the usual case has one
// stack frame and no indirect call but the driver's, so that it adds next to nothing to a launch.
template <Variant kVariant, const auto& kStep>
class DirectCall {
 public:
  template <typename... Args>
  [[gnu::always_inline]] static CUresult enter(Hook& hook, Args... args) {
    Process* process = active_process.load(std::memory_order_acquire);
    const auto next =
        reinterpret_cast<CUresult (*)(Args...)>(hook.next.load(std::memory_order_acquire));
    if (process == nullptr || next == nullptr || process->settings.spill > 0) [[unlikely]] {
      return by_dispatch(hook, args...);
    }
    try {
      const auto call = [=] { return next(args...); };
      CUresult result = kStep(*process, call, args...);
      if (result == CUDA_ERROR_OUT_OF_MEMORY) [[unlikely]] {
        result = recover(*process, hook, args...);
      }
      return after_handler(process->ordering, name_stream<kVariant>(stream_among(args...)), result);
    } catch (const std::exception&) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
  }

 private:
  [[gnu::noinline]] static CUresult by_dispatch(Hook& hook, auto... args) {
    const auto handler = [](Process& process, const auto& call, auto... named) {
      return process.rescue.retry([&] { return kStep(process, call, named...); });
    };
    return dispatch<kVariant>(hook, handler, args...);
  }

  [[gnu::noinline]] static CUresult recover(Process& process, Hook& hook, auto... args) {
    const ProgramCall call(hook, args...);
    return process.rescue.recover([&] { return kStep(process, call, args...); });
  }
};

}  // namespace gpumem
