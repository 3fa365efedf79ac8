// Latencies that an allocator must not make worse. Prints one JSON object.
//
//   bench_latency tail|tail_pinned|tail_pauses SECONDS
//   bench_latency launches
#include <algorithm>
#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "tools/bench/measure.h"

namespace gpumem::bench {
namespace {

using std::chrono::milliseconds;

__global__ void work(char* block, long long duration_ms) {
  busy_for(duration_ms);
  *block = 1;
}

void free_behind_long_kernels(const std::atomic<bool>& done, bool pauses) {
  cudaStream_t stream = new_stream();
  for (int round = 1; !done; ++round) {
    char* block = device_block(64 * kMiB);
    work<<<1, 1, 0, stream>>>(block, 200);
    check(cudaFree(block));
    if (!pauses || round % 3 != 0) continue;
    check(cudaStreamSynchronize(stream));
    std::this_thread::sleep_for(milliseconds(400));
  }
}

// A frame allocates, launches, waits and frees, 30 times a second.
void tail(double seconds, bool pinned, bool pauses) {
  cudaStream_t stream = new_stream();
  void* input = nullptr;
  if (pinned) check(cudaMallocHost(&input, kMiB));
  const auto frame = [&] {
    const Time start = now();
    char* block = device_block(8 * kMiB);
    if (pinned) check(cudaMemcpyAsync(block, input, kMiB, cudaMemcpyHostToDevice, stream));
    work<<<1, 1, 0, stream>>>(block, 0);
    check(cudaStreamSynchronize(stream));
    check(cudaFree(block));
    return seconds_since(start) * 1e3;
  };
  frame();
  std::atomic<bool> done{false};
  std::thread other(free_behind_long_kernels, std::cref(done), pauses);
  std::vector<double> times;
  for (const Time start = now(); seconds_since(start) < seconds;) {
    const Time next = now() + std::chrono::microseconds(33'333);
    times.push_back(frame());
    std::this_thread::sleep_until(next);
  }
  done = true;
  other.join();
  std::sort(times.begin(), times.end());
  std::printf("{\"frames\": %zu, \"p99_ms\": %f, \"max_ms\": %f}\n", times.size(),
              times[(times.size() - 1) * 99 / 100], times.back());
}

// The quickest of many batches, which is the least disturbed.
void launches() {
  const Time start = now();
  char* block = device_block(kMiB);
  const double start_ms = seconds_since(start) * 1e3;
  constexpr int kBatch = 500;
  double best = 1;
  for (int batch = 0; batch < 500; ++batch) {
    const Time begin = now();
    for (int i = 0; i < kBatch; ++i) work<<<1, 1>>>(block, 0);
    check(cudaDeviceSynchronize());
    best = std::min(best, seconds_since(begin) / kBatch);
  }
  std::printf("{\"first_call_ms\": %f, \"launch_ns\": %f}\n", start_ms, best * 1e9);
}

}  // namespace
}  // namespace gpumem::bench

int main(int argc, char** argv) {
  const std::string kind = argc > 1 ? argv[1] : "";
  if (kind == "launches") return gpumem::bench::launches(), 0;
  if (argc != 3) return std::fputs("usage: see latency.cu\n", stderr), 2;
  gpumem::bench::tail(std::atof(argv[2]), kind == "tail_pinned", kind == "tail_pauses");
}
