// loader_state dlerror | loader_state lock LIBRARY
//
// Makes its first call of many hooks while an error waits for dlerror(), or on a thread that a
// library's constructor waits for, while the loader holds its lock.
#include <dlfcn.h>

#include <cstring>
#include <thread>

#include "tests/programs/loop.h"

#define LINKED(function) function

static void first_calls() {
  GPUMEM_TEST_LOOP(LINKED);
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, 0));
  OK(cuStreamSynchronize(stream));
  OK(cuStreamDestroy(stream));
  for (const int version : {13000, 99000}) {
    void* function = nullptr;
    OK(cuGetProcAddress("cuMemAlloc", &function, version, 0, nullptr));
  }
}

extern "C" void run_in_constructor() { std::thread(first_calls).join(); }

int main(int /*count*/, char** arguments) {
  if (std::strcmp(arguments[1], "lock") == 0) {
    OK(cuInit(0));
    alarm(10);
    REQUIRE(dlopen(arguments[2], RTLD_NOW) != nullptr);
    return 0;
  }
  REQUIRE(dlopen("libmissing.so", RTLD_NOW) == nullptr);
  first_calls();
  const char* error = dlerror();
  REQUIRE(error != nullptr && std::strstr(error, "libmissing.so") != nullptr);
}
