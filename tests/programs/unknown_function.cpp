// unknown_function HOW WHEN
//
// Reaches a function that gpumem does not know: `linked`, by `dlsym`, or as a new `version` from
// cuGetProcAddress. Calls it twice, `before` CUDA starts or `after`, or `never`.
#include <dlfcn.h>

#include <string_view>

#include "tests/programs/loop.h"
#include "tools/sim/future.h"

#define LINKED(function) function

static void call_with_many_arguments(decltype(&cuFutureFunction) function) {
  long integers = 0;
  double reals = 0;
  OK(function(&integers, &reals, 1, 2, 3, 4, 5, 6, 7, 9, 8, 7, 6, 5, 4, 3, 2, 1));
  REQUIRE_EQ(integers, 1234567);
  REQUIRE_EQ(reals, 987654321);
}

int main(int /*count*/, char** arguments) {
  const std::string_view how = arguments[1];
  const std::string_view when = arguments[2];
  void* by_symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuFutureFunction");
  void* version = nullptr;
  OK(cuGetProcAddress("cuMemAlloc", &version, 99000, 0, nullptr));
  if (when == "after") OK(cuInit(0));
  for (int round = 0; round < 2 && when != "never"; ++round) {
    if (how == "version") {
      reinterpret_cast<CUresult (*)()>(version)();
    } else if (how == "linked") {
      call_with_many_arguments(&cuFutureFunction);
    } else {
      call_with_many_arguments(reinterpret_cast<decltype(&cuFutureFunction)>(by_symbol));
    }
  }
  GPUMEM_TEST_LOOP(LINKED);
}
