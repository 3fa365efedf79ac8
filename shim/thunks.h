// Stand-ins for driver functions of any signature. A thunk decides where its call should go, and
// jumps there with the arguments and the stack as they came. Also read by the assembler.
#pragma once

#define GPUMEM_THUNK_COUNT 2048
#define GPUMEM_THUNK_BYTES 32

#ifndef __ASSEMBLER__

#include <string_view>

namespace gpumem {

// Says something of the code at a return address.
using CallerTest = bool (*)(const void* caller);

// For a function that the table lacks. Its first call stops the pooling; all go on to `function`.
void* thunk_for_unknown(std::string_view description, void* function);

// For a hooked function while other preloads wrap the driver. Calls go to `hook`, except those of
// the wrappers that gpumem itself calls, which would go in circles. Those go to `function`.
void* thunk_for_hook(void* hook, void* function, CallerTest is_behind_hooks);

}  // namespace gpumem

#endif
