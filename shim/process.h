// Start, fork and exit.
#pragma once

#include <optional>

#include "core/process/process.h"
#include "shim/hook.h"

namespace gpumem {

// Null before the driver has started, and in a process where gpumem stands aside.
inline constinit std::atomic<Process*> active_process{nullptr};

// For a hook that finds none. Gives the call's result if it has been passed to the driver,
// or nothing if gpumem has started and should handle it.
std::optional<CUresult> call_before_start(const Hook& hook, Forward forward);

// Some calls reach the driver unseen, so pooling stops: now, or at the start if that is still to
// come. `why` must last as long as the process.
void note_bypass(const char* why);

}  // namespace gpumem
