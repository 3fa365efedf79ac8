// The test kernels for a GPU. kernels.cpp simulates them.
#include <cstdio>

#include "tools/sim/kernel_arguments.h"

namespace {

__device__ long long nanoseconds() {
  long long time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ void delay(const KernelArguments& arguments) {
  const long long end = nanoseconds() + arguments.delay_ms * 1'000'000LL;
  while (nanoseconds() < end) {
  }
}

template <typename Visit>
__device__ void for_each_word(const KernelArguments& arguments, Visit visit) {
  delay(arguments);
  for (size_t offset = threadIdx.x * arguments.stride; offset + sizeof(int) <= arguments.bytes;
       offset += blockDim.x * arguments.stride) {
    visit(*reinterpret_cast<int*>(arguments.data + offset));
  }
}

}  // namespace

extern "C" __global__ void fill(KernelArguments arguments) {
  for_each_word(arguments, [&](int& word) { word = arguments.value; });
}

extern "C" __global__ void check(KernelArguments arguments) {
  for_each_word(arguments, [&](const int& word) {
    if (word != arguments.value) atomicAdd(reinterpret_cast<int*>(arguments.mismatches), 1);
  });
}

extern "C" __global__ void say(KernelArguments arguments) {
  delay(arguments);
  if (threadIdx.x == 0) printf("say %d\n", arguments.value);
}

extern "C" __global__ void fault(KernelArguments arguments) {
  delay(arguments);
  *reinterpret_cast<volatile int*>(8) = arguments.value;
}
