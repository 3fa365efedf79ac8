// Answers the program's symbol lookups with hooks, after asking the driver first.
#pragma once

namespace gpumem {

// The driver has answered cuGetProcAddress(name) with `*function`. Replaces that with a hook if it
// is the very version and variant that one implements, and with a thunk if the table lacks it.
void substitute_hook(const char* name, void** function);

}  // namespace gpumem
