// Who this process is, and what can be told of others.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "core/base/time.h"

namespace gpumem {

std::string host_name();

// As mpirun, srun or torchrun gave it, when it was last noted. Only the program's threads may note
// it: reading the environment beside a setenv() can crash.
void note_rank();
std::optional<int> process_rank();

enum class ProcessState { kRunning, kStopped, kGone };  // A zombie is gone.
ProcessState state_of_process(pid_t pid);

// How long ago the oldest unbroken ancestor with gpumem preloaded began, such as a job's script.
std::optional<Duration> age_of_preloaded_ancestors();

}  // namespace gpumem
