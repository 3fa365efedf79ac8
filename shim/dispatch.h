// The way from an exported function to its handler.
#pragma once

#include <exception>
#include <utility>

#include "shim/active_process.h"
#include "shim/hook.h"
#include "shim/hook_index.h"
#include "shim/libcuda.h"
#include "shim/process.h"
#include "shim/signatures.h"

namespace gpumem {

// Holds a call's arguments. A std::tuple for each signature takes far longer to compile.
auto hold_arguments(auto... args) {
  return [=](const auto& call) { return call.with(args...); };
}

// The program's call. Calling this passes it on as it came, and with() with other arguments.
template <typename... Args>
class ProgramCall {
 public:
  // Before the start the lookup may take the loader's lock, so it comes before any of gpumem's.
  explicit ProgramCall(Hook& hook, Args... args) : hook_(hook), pass_on_(hold_arguments(args...)) {
    if (hook.next.load(std::memory_order_relaxed) == nullptr) [[unlikely]] {
      hook.next = find_next(hook.symbol.data());
    }
  }

  CUresult operator()() const { return pass_on_(*this); }

  CUresult with(Args... args) const {
    void* next = hook_.next.load(std::memory_order_acquire);
    if (next == nullptr) return missing_function_error();
    return reinterpret_cast<CUresult (*)(Args...)>(next)(args...);
  }

  // The same work by the function whose symbol is `async`, on this call's default stream.
  CUresult queue_by(std::string_view async, Args... args) const {
    void* next = row_exported_as(async)->next;
    if (next == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
    return reinterpret_cast<CUresult (*)(Args..., CUstream)>(next)(args..., default_stream());
  }

  CUstream default_stream() const {
    return hook_.per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  }

  std::string_view name() const { return hook_.symbol; }

 private:
  Hook& hook_;
  decltype(hold_arguments(std::declval<Args>()...)) pass_on_;
};

// A function that acts on a stream comes in two variants.
enum class Variant { kOnly, kLegacy, kPerThread };

// What the null stream means depends on the variant that was called. Core never sees it.
template <Variant kVariant, typename Arg>
Arg name_stream(Arg arg) {
  if constexpr (std::is_same_v<Arg, CUstream>) {
    if (arg == nullptr) {
      return kVariant == Variant::kPerThread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    }
  }
  return arg;
}

// `stream` is null for a call that names none.
[[gnu::always_inline]] inline CUresult after_handler(Ordering& ordering, CUstream stream,
                                                     CUresult result) {
  if (stream != nullptr) ordering.implicit.note_work(stream);
  if (result != CUDA_SUCCESS && is_sticky(result)) [[unlikely]] {
    ordering.note_fault();
  }
  return result;
}

// What surrounds a handler.
[[gnu::noinline]] inline CUresult run_handler(const Hook& hook, CUstream stream, Forward forward,
                                              FunctionRef<CUresult(Process&)> handler) {
  try {
    if (active_process.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
      if (const std::optional<CUresult> result = call_before_start(hook, forward)) return *result;
    }
    Process& process = *active_process.load(std::memory_order_acquire);
    const CUresult result = process.spill.is_on()
                                ? process.spill.around([&] { return handler(process); })
                                : handler(process);
    return after_handler(process.ordering, stream, result);
  } catch (const std::exception&) {  // Not `...`: a cancelled thread must go on unwinding.
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

template <Variant kVariant, typename Handler, typename... Args>
[[gnu::always_inline]] inline CUresult dispatch(Hook& hook, Handler handler, Args... args) {
  const ProgramCall<Args...> call(hook, args...);
  CUstream stream =
      kVariant == Variant::kOnly ? nullptr : name_stream<kVariant>(stream_among(args...));
  return run_handler(hook, stream, call, [&](Process& process) {
    return handler(process, call, name_stream<kVariant>(args)...);
  });
}

// A process that records has its own copy of the fast path, so that the others' stays short.
template <Variant kVariant, auto kAttempt, typename Handler, typename... Args>
[[gnu::noinline]] CUresult dispatch_apart(Hook& hook, Handler handler, Args... args) {
  const auto attempt_first = [&](Process& process, const auto& call, auto... named) {
    const bool served = process.recorder && kAttempt(process.ordering, process.registry,
                                                     process.recorder.get(), named...);
    return served ? CUDA_SUCCESS : handler(process, call, named...);
  };
  return dispatch<kVariant>(hook, attempt_first, args...);
}

inline constexpr std::nullptr_t no_fast_path = nullptr;

// `kAttempt` returns whether it has served the call. It comes before all that dispatch() sets up.
template <Variant kVariant, auto kAttempt, typename Handler, typename... Args>
[[gnu::always_inline]] inline CUresult enter(Hook& hook, Handler handler, Args... args) {
  if constexpr (!std::is_null_pointer_v<decltype(kAttempt)>) {
    try {
      Process* process = active_process.load(std::memory_order_acquire);
      if (process != nullptr && !process->recorder &&
          kAttempt(process->ordering, process->registry, nullptr, name_stream<kVariant>(args)...))
          [[likely]] {
        return CUDA_SUCCESS;
      }
    } catch (const std::exception&) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return dispatch_apart<kVariant, kAttempt>(hook, handler, args...);
  } else {
    return dispatch<kVariant>(hook, handler, args...);
  }
}

// For the most frequent calls. It takes `kStep`, and again while it runs out of memory. Unlike
// dispatch(), the usual case has one stack frame and no indirect call but the driver's, so that it
// adds next to nothing to a launch.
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
