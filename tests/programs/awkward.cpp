// Does one awkward thing, which its argument names.
#include <cuda.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <map>
#include <string>
#include <thread>

#include "tests/support/require.h"

namespace {

constexpr size_t kMegabyte = 1 << 20;
CUdeviceptr block = 0;
volatile sig_atomic_t signals = 0;

void enter(int device) {
  CUcontext context = nullptr;
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
}

void exit_soon_in_handler() {
  std::signal(SIGALRM, [](int) { std::exit(0); });
  ualarm(5000, 0);
}

void exit_inside_malloc() {
  OK(cuMemAlloc(&block, 1000));
  exit_soon_in_handler();
  for (;;) {
    void* volatile host = std::malloc(100 * kMegabyte);
    std::free(host);
  }
}

void exit_inside_gpumem() {
  exit_soon_in_handler();
  while (cuMemAllocAsync(&block, 1000, nullptr) == CUDA_SUCCESS) cuMemFreeAsync(block, nullptr);
}

// Takes its time to die.
void count_signals() {
  std::signal(SIGTERM, [](int) { signals = signals + 1; });
  OK(cuMemAlloc(&block, 1000));
  usleep(300'000);
  std::puts("waiting");
  std::fflush(stdout);
  while (signals == 0) usleep(100);
  for (int tick = 0; tick < 20; ++tick) usleep(10'000);
  std::fprintf(stderr, "signals: %d\n", signals);
  raise(SIGKILL);
}

void release_contexts() {
  for (int round = 0; round < 5; ++round) {
    OK(cuMemAlloc(&block, 100 * kMegabyte));
    OK(cuDevicePrimaryCtxRelease(0));
    enter(0);
  }
}

void run_out_on_second_device() {
  OK(cuMemAlloc(&block, 3000 * kMegabyte));
  enter(1);
  OK(cuMemAlloc(&block, 2000 * kMegabyte));  // SECOND DEVICE
  cuMemAlloc(&block, 3000 * kMegabyte);
}

void leak_through_many_stacks(int depth) {
  if (depth == 0) {
    OK(cuMemAlloc(&block, kMegabyte));
    return;
  }
  leak_through_many_stacks(depth - 1);
  leak_through_many_stacks(depth - 1);
}

template <int kLayers>
CUdeviceptr through_wrappers(size_t bytes) {
  if constexpr (kLayers > 0) return through_wrappers<std::max(kLayers - 1, 0)>(bytes);
  OK(cuMemAlloc(&block, bytes));
  return block;
}

void leak_through_wrappers() {
  for (int round = 0; round < 3; ++round) {
    OK(cuMemFree(through_wrappers<60>(50 * kMegabyte)));  // INNOCENT
    through_wrappers<60>(kMegabyte);                      // GUILTY
  }
  cuMemAlloc(&block, 500'000 * kMegabyte);
}

// Each thread frees blocks that others have allocated.
void pass_blocks_around() {
  static std::atomic<CUdeviceptr> passed{0};
  std::array<std::thread, 8> threads;
  for (std::thread& thread : threads) {
    thread = std::thread([] {
      enter(0);
      for (int round = 0; round < 5000; ++round) {
        CUdeviceptr made = 0;
        OK(cuMemAlloc(&made, 1000));
        OK(cuMemFree(passed.exchange(made)));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  OK(cuMemFree(passed));
  std::puts("done");
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> things{
      {"exit_inside_malloc", exit_inside_malloc},
      {"exit_inside_gpumem", exit_inside_gpumem},
      {"count_signals", count_signals},
      {"release_contexts", release_contexts},
      {"run_out_on_second_device", run_out_on_second_device},
      {"wrappers", leak_through_wrappers},
      {"pass_blocks_around", pass_blocks_around},
      {"many_stacks", [] { leak_through_many_stacks(10); }}};
  OK(cuInit(0));
  enter(0);
  const auto thing = things.find(argv[argc - 1]);
  REQUIRE(thing != things.end());
  thing->second();
}
