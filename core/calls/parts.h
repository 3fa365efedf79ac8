// What the handlers of hooked calls work with.
#pragma once

#include "core/allocator/allocator.h"

namespace gpumem {

// Each class in this folder is built from one of these. Its public methods are the handlers that
// shim/hooks.def names: they get the program's call, to pass it on, and its leading arguments.
struct Parts {
  // Makes a call that may leave a context with something to wait for. It does not overlap with an
  // eviction that has found the context idle.
  CUresult queue(auto call) const {
    LaunchGate& gate = ordering.activity.launch_gate();
    LaunchGate::ThreadFlag* flag = LaunchGate::own_flag();
    if (flag == nullptr) [[unlikely]] {
      flag = &gate.take_flag();
      registry.watch_thread_end();
    }
    gate.enter(*flag);
    const CUresult result = call();
    LaunchGate::leave(*flag);
    return result;
  }

  // Before a call by which another process or device gets to see memory.
  void begin_export() const {
    ordering.skipped_waits.complete();
    spill.note_sharing();
  }

  const Settings& settings;
  Ordering& ordering;
  Registry& registry;
  Reclaimer& reclaimer;
  Rescue& rescue;
  Spill& spill;
  Failures& failures;
  Allocator& allocator;
  Observer* observer;
};

}  // namespace gpumem
