// Calls that allocate nothing of gpumem's, but bear on when it may wait, skip a wait or evict.
#pragma once

#include "core/runtime/out_of_memory.h"

namespace gpumem {

inline CUresult pay_and_forward(Forward forward) {
  runtime().order.exposure.pay();
  return forward();
}

inline CUresult pay_and_retry(Forward forward) {
  runtime().order.exposure.pay();
  return retry_in_current_context(forward);
}

// From this call on, the program could notice a skipped wait.
inline CUresult expose(Reason reason, Forward forward) {
  runtime().order.exposure.begin(reason);
  return retry_in_current_context(forward);
}

// A template, so that the hook makes no call but the driver's.
template <typename Launch>
[[gnu::always_inline]] inline CUresult launch_work(const Launch& launch) {
  Runtime& process = runtime();
  LaunchGate& gate = process.order.activity.launch_gate();
  LaunchGate::Seat* seat = LaunchGate::own_seat();
  if (seat == nullptr) [[unlikely]] {
    seat = &gate.take_seat();
    process.watch_thread_end();
  }
  process.order.activity.note_launch();
  const auto attempt = [&] {
    gate.enter(*seat);
    const CUresult result = launch();
    LaunchGate::leave(*seat);
    return result;
  };
  const CUresult result = attempt();
  return result == CUDA_ERROR_OUT_OF_MEMORY ? rescue_in_current_context(attempt) : result;
}

// For the deprecated launches, whose streams the shim does not work out.
inline CUresult launch_work_on_any_stream(Forward forward) {
  const CUresult result = launch_work(forward);
  runtime().order.implicit.note_work(CU_STREAM_LEGACY);
  runtime().order.implicit.note_work(CU_STREAM_PER_THREAD);
  return result;
}

inline CUresult launch_host_callback(Forward forward) {
  runtime().order.exposure.begin(Reason::kHostCallback);
  return launch_work(forward);
}

}  // namespace gpumem
