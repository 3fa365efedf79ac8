// The one pointer to the process's state.
#pragma once

#include "core/os/output.h"
#include "core/process/process.h"

namespace gpumem {

// Null before the driver has started, and in a process where gpumem stands aside.
inline constinit std::atomic<Process*> active_process{nullptr};

// The first cause that note_bypass() was given, for a start that is still to come.
inline constinit std::atomic<const char*> earlier_bypass{nullptr};

// Some calls reach the driver unseen, so pooling stops: now, or at the start. `why` must last as
// long as the process. The start stores the process and then reads the cause, and this does the
// reverse, so at least one of them sees both.
inline void note_bypass(const char* why) {
  const char* none = nullptr;
  earlier_bypass.compare_exchange_strong(none, why);
  try {
    if (Process* process = active_process) process->calls.stop_pooling(why);
  } catch (const std::exception&) {
    write_to_stderr("gpumem: the host is out of memory\n");
  }
}

}  // namespace gpumem
