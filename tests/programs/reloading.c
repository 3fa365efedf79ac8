// reloading LIBRARY...
//
// Loads each in turn, has it allocate twice as much as the last, and unloads it. With AS set, each
// is first moved to that path.
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char** arguments) {
  CUcontext context = NULL;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
  const char* as = getenv("AS");
  for (int i = 1; i < count; ++i) {
    if (as != NULL && rename(arguments[i], as) != 0) return 1;
    void* library = dlopen(as != NULL ? as : arguments[i], RTLD_NOW);
    if (library == NULL) return 1;
    ((void (*)(size_t))dlsym(library, "enter"))((size_t)1 << (19 + i));
    dlclose(library);
  }
  return 0;
}
