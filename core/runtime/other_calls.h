// Calls that allocate nothing of gpumem's, but bear on when it may wait, skip a wait or evict.
#pragma once

#include "core/runtime/out_of_memory.h"

namespace gpumem {

// For a call that could show that a free has skipped its wait.
inline CUresult complete_waits_and_retry(Forward forward) {
  runtime().order.skipped_waits.complete();
  return retry_on_any_device(forward);
}

inline CUresult launch_work(Forward launch) {
  Runtime& process = runtime();
  LaunchGate& gate = process.order.activity.launch_gate();
  LaunchGate::ThreadFlag* flag = LaunchGate::own_flag();
  if (flag == nullptr) [[unlikely]] {
    flag = &gate.take_flag();
    process.watch_thread_end();
  }
  process.order.activity.note_launch();
  return retry_on_any_device([&] {
    gate.enter(*flag);
    const CUresult result = launch();
    LaunchGate::leave(*flag);
    return result;
  });
}

// For work whose stream the shim does not work out, and for cuCtxWaitEvent, which puts every stream
// behind an event. An async free on any stream may come after it.
inline CUresult launch_work_on_any_stream(Forward forward) {
  const CUresult result = launch_work(forward);
  runtime().order.implicit.note_work_everywhere();
  return result;
}

inline CUresult launch_host_callback(Forward forward) {
  runtime().order.skipped_waits.complete();
  return launch_work(forward);
}

}  // namespace gpumem
