// Whole programs that allocate in their inner loops. It prints one JSON object, with each program's
// milliseconds and a checksum that must not depend on the allocator.
#include <cufft.h>
#include <cusolverDn.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <atomic>
#include <cstdint>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tools/bench/measure.h"

namespace gpumem::bench {

using Word = uint32_t;
using Checksum = unsigned long long;

// For cuFFT's and cuSOLVER's codes.
void check_library(int code) { check(code == 0 ? cudaSuccess : cudaErrorUnknown); }

// Each word follows from the one in `from`, or without that from its place. It has 20 bits.
__global__ void scramble_kernel(Word* to, const Word* from, size_t words, Word salt) {
  const size_t at = size_t{blockDim.x} * blockIdx.x + threadIdx.x;
  if (at >= words) return;
  const uint64_t before = (from != nullptr ? from[at] : at) + salt;
  to[at] = (before * before * 0x9E3779B97F4A7C15U) >> 44;
}

void scramble(Word* to, const Word* from, size_t words, Word salt, cudaStream_t stream = nullptr) {
  scramble_kernel<<<words / 256 + 1, 256, 0, stream>>>(to, from, words, salt);
}

constexpr size_t kSampleStride = 1024;

__global__ void sample_kernel(Checksum* total, const Word* data, size_t words) {
  const size_t at = (size_t{blockDim.x} * blockIdx.x + threadIdx.x) * kSampleStride;
  if (at < words) atomicAdd(total, Checksum{data[at]});
}

// Adds up samples of buffers on the device, so that checking them needs no wait until the end.
class Tally {
 public:
  Tally() { check(cudaDeviceSynchronize()); }

  void sample(const void* data, size_t bytes, cudaStream_t stream = nullptr) {
    const size_t words = bytes / sizeof(Word);
    sample_kernel<<<words / kSampleStride / 256 + 1, 256, 0, stream>>>(
        total_.data().get(), static_cast<const Word*>(data), words);
  }

  Checksum read() const {
    check(cudaDeviceSynchronize());
    return total_.front();
  }

 private:
  thrust::device_vector<Checksum> total_ = std::vector<Checksum>{0};
};

// The same sizes in every run.
class Sizes {
 public:
  size_t between(size_t least, size_t most) { return least + random_() % (most - least); }

 private:
  std::mt19937 random_{1};
};

Word* new_words(size_t count) {
  return reinterpret_cast<Word*>(device_block(count * sizeof(Word)));
}

struct HasLowBit {
  __device__ bool operator()(Word word) const { return word % 2 == 1; }
};

// Each of Thrust's algorithms takes scratch memory of its own.
Checksum thrust_pipeline(int rounds) {
  Sizes sizes;
  Checksum checksum = 0;
  for (int round = 0; round < rounds; ++round) {
    const size_t count = sizes.between(200'000, 1'250'000);
    thrust::device_vector<Word> all(count);
    thrust::device_vector<Word> chosen(count);
    scramble(all.data().get(), nullptr, count, round);
    thrust::sort(all.begin(), all.end());
    const auto end = thrust::copy_if(all.begin(), thrust::unique(all.begin(), all.end()),
                                     chosen.begin(), HasLowBit{});
    thrust::inclusive_scan(chosen.begin(), end, chosen.begin());
    checksum += thrust::reduce(chosen.begin(), end, Checksum{0});
  }
  return checksum;
}

// Six filters for each full-HD frame, each with a new buffer. Only cudaFree waits.
Checksum filter_frames(int frames, cudaStream_t stream) {
  constexpr size_t kPixels = 1920 * 1080;
  Tally tally;
  for (int frame = 0; frame < frames; ++frame) {
    Word* picture = nullptr;
    for (int filter = 0; filter < 6; ++filter) {
      Word* input = std::exchange(picture, new_words(kPixels));
      scramble(picture, input, kPixels, frame + filter, stream);
      check(cudaFree(input));
    }
    tally.sample(picture, kPixels * sizeof(Word), stream);
    check(cudaFree(picture));
  }
  return tally.read();
}

Checksum frames(int rounds) { return filter_frames(rounds, nullptr); }

Checksum frames_threaded(int rounds) {
  constexpr int kCameras = 8;
  std::atomic<Checksum> checksum{0};
  std::vector<std::thread> cameras;
  for (int camera = 0; camera < kCameras; ++camera) {
    cameras.emplace_back([&] {
      cudaStream_t stream = new_stream();
      checksum += filter_frames(rounds / kCameras + 1, stream);
      check(cudaStreamDestroy(stream));
    });
  }
  for (std::thread& camera : cameras) camera.join();
  return checksum;
}

// The default pool as it comes, and a wait for each request.
Checksum async_requests(int rounds) {
  Sizes sizes;
  Tally tally;
  cudaStream_t stream = new_stream();
  for (int round = 0; round < rounds; ++round) {
    const size_t words = sizes.between(100'000, 4'300'000);
    Word* buffers[2] = {};
    for (Word*& buffer : buffers) check(cudaMallocAsync(&buffer, words * sizeof(Word), stream));
    scramble(buffers[0], nullptr, words, round, stream);
    scramble(buffers[1], buffers[0], words, 0, stream);
    tally.sample(buffers[1], words * sizeof(Word), stream);
    for (Word* buffer : buffers) check(cudaFreeAsync(buffer, stream));
    check(cudaStreamSynchronize(stream));
  }
  check(cudaStreamDestroy(stream));
  return tally.read();
}

// Each batch comes back through pinned memory, and cudaFree is the host's only wait for it.
Checksum staged_batches(int rounds) {
  Sizes sizes;
  Checksum checksum = 0;
  for (int round = 0; round < rounds; ++round) {
    const size_t words = sizes.between(250'000, 510'000);
    Word* staging = nullptr;
    check(cudaMallocHost(&staging, words * sizeof(Word)));
    Word* batch = new_words(words);
    scramble(batch, nullptr, words, round);
    check(cudaMemcpyAsync(staging, batch, words * sizeof(Word), cudaMemcpyDeviceToHost));
    check(cudaFree(batch));
    checksum += staging[0] + staging[words - 1];
    check(cudaFreeHost(staging));
  }
  return checksum;
}

// The allocations are inside a closed library.
Checksum fft_plans(int rounds) {
  Tally tally;
  for (int round = 0; round < rounds; ++round) {
    const int side = 128 * (3 + round % 5);
    thrust::device_vector<cufftComplex> field(side * side, make_float2(round + 1.0F, 0));
    cufftComplex* values = field.data().get();
    cufftHandle plan = 0;
    check_library(cufftPlan2d(&plan, side, side, CUFFT_C2C));
    check_library(cufftExecC2C(plan, values, values, CUFFT_FORWARD));
    tally.sample(values, field.size() * sizeof(cufftComplex));
    check_library(cufftDestroy(plan));
  }
  return tally.read();
}

// Cholesky factors of small matrices, each with a workspace of its own.
Checksum small_solves(int rounds) {
  constexpr cublasFillMode_t kHalf = CUBLAS_FILL_MODE_LOWER;
  Tally tally;
  cusolverDnHandle_t solver = nullptr;
  check_library(cusolverDnCreate(&solver));
  for (int round = 0; round < rounds; ++round) {
    const int order = 8 * (6 + round % 7);
    std::vector<double> on_host(order * order, 1);
    for (size_t at = 0; at < on_host.size(); at += order + 1) on_host[at] = order + round;
    thrust::device_vector<double> matrix = on_host;
    double* values = matrix.data().get();
    int needed = 0;
    check_library(cusolverDnDpotrf_bufferSize(solver, kHalf, order, values, order, &needed));
    thrust::device_vector<double> workspace(needed);
    thrust::device_vector<int> outcome(1);
    check_library(cusolverDnDpotrf(solver, kHalf, order, values, order, workspace.data().get(),
                                   needed, outcome.data().get()));
    check_library(outcome.front());
    tally.sample(values, matrix.size() * sizeof(double));
  }
  check_library(cusolverDnDestroy(solver));
  return tally.read();
}

}  // namespace gpumem::bench

int main() {
  using namespace gpumem::bench;
  const std::pair<std::string, Checksum (*)(int rounds)> programs[] = {
      {"thrust_pipeline", thrust_pipeline}, {"frames", frames},
      {"frames_threaded", frames_threaded}, {"async_requests", async_requests},
      {"staged_batches", staged_batches},   {"fft_plans", fft_plans},
      {"small_solves", small_solves}};
  std::string fields;
  for (const auto& [name, run] : programs) {
    run(7);  // Loads the kernels.
    const gpumem::Time start = gpumem::now();
    const Checksum checksum = run(200);
    fields += (fields.empty() ? "\"" : ", \"") + name + "\": [" +
              std::to_string(seconds_since(start) * 1e3) + ", " + std::to_string(checksum) + "]";
  }
  std::printf("{%s}\n", fields.c_str());
}
