// Finds the real driver and its functions, and the other preloads that wrap them.
#pragma once

#include <cuda.h>

#include "shim/redirect.h"

namespace gpumem {

using Dlsym = void* (*)(void*, const char*);

// The dlsym that the program would have had without gpumem.
Dlsym next_dlsym();

// Whether the process has loaded the driver. If so, it stays loaded, and its symbols lead to
// gpumem. Only until then does this call the loader.
bool attach_to_libcuda();

// These need no loader. They give null or false until gpumem is attached.
const DriverExport* find_export(std::string_view symbol);
bool is_in_libcuda(const void* address);
// Whether the code is gpumem's, or that of another preload to which gpumem may pass its calls.
bool is_behind_hooks(const void* address);
// Whether the code is that of such a preload, and it may wrap this very function.
bool is_wrapper_of(std::string_view symbol, const void* address);

// Whether a lookup with this handle searches the driver.
bool searches_libcuda(void* handle);

// What a lookup in the driver would give without gpumem, or null.
void* find_in_libcuda(const char* symbol);

// What a hook passes its call to: the driver's function, or another preload's wrapper of it if the
// program would have called that. Loads the driver if need be. Once that is loaded, this calls the
// loader only if there are wrappers and the driver has the function.
void* find_next(const char* symbol);

// For a hook that was called although the driver, or its function, is not there.
CUresult missing_function_error();

}  // namespace gpumem
