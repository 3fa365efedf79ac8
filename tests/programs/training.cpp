// The allocations of a small training run, with a leak and two things that only look like one: the
// weights, and a cache that fills once. All go through the same wrappers, and all are freed at the
// end. Its argument is the number of steps. Tests find the lines by their comments.
#include <cuda.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "include/gpumem.h"
#include "tests/support/require.h"

using Tensors = std::vector<CUdeviceptr>;

namespace {

constexpr size_t kMiB = 1 << 20;
constexpr size_t kLayers = 12;

CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr block = 0;
  OK(cuMemAlloc(&block, bytes));
  usleep(300);
  return block;
}

CUdeviceptr empty(size_t mebibytes) { return allocate(mebibytes * kMiB); }
CUdeviceptr zeros(size_t mebibytes) { return empty(mebibytes); }

void release(Tensors& tensors) {
  for (; !tensors.empty(); tensors.pop_back()) OK(cuMemFree(tensors.back()));
}

struct Model {
  Tensors weights, masks, losses, activations;

  void load() {
    for (size_t i = 0; i < 2 * kLayers; ++i) weights.push_back(zeros(16));  // WEIGHTS
  }
  void attention() { activations.push_back(zeros(24)); }
  void feed_forward() { activations.push_back(zeros(12)); }
  void forward() {
    if (masks.size() < 8) masks.push_back(zeros(10));  // CACHE
    for (size_t layer = 0; layer < kLayers; ++layer) {
      attention();
      feed_forward();
    }
  }
  void backward() {
    for (; !activations.empty(); activations.pop_back()) {
      OK(cuMemFree(empty(8)));
      OK(cuMemFree(activations.back()));
    }
  }
  void log_loss() {
    losses.push_back(zeros(6));  // LEAK
  }
  void evaluate() {
    gpumem_mark("evaluate");
    forward();
    activations.push_back(zeros(300));  // PEAK
    usleep(10'000);
    release(activations);
  }
};

}  // namespace

int main(int argc, char** argv) {
  const int steps = argc > 1 ? std::atoi(argv[1]) : 30;
  CUcontext context = nullptr;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  Model model;
  model.load();
  gpumem_mark("train");
  for (int step = 0; step < steps; ++step) {
    model.forward();
    model.backward();
    model.log_loss();
    if (step == steps * 2 / 3) model.evaluate();
  }
  for (Tensors* tensors : {&model.losses, &model.masks, &model.weights}) release(*tensors);
}
