// A scenario is a small CUDA program, run in a forked process under gpumem with settings of its
// own. It runs on the simulated driver, or on a GPU if SCENARIO_DRIVER=gpu.
#pragma once

#include <gtest/gtest.h>

#include <thread>

#include "core/base/units.h"
#include "tests/support/files.h"
#include "tests/support/require.h"
#include "tools/client/cuda_api.h"
#include "tools/sim/control.h"

namespace gpumem::test {

using Body = std::function<void()>;

extern CudaApi cu;
extern const GpusimControls* sim;  // Null on a GPU.

bool on_gpu();

// Loads the driver: the old simulated one with SCENARIO_DRIVER=old.
void load_driver(bool per_thread = false);

// Makes the device's primary context current, with the kernels loaded and run once.
CUcontext use_device(int ordinal = 0);
void load_kernels();
CUcontext current_context();
CUcontext new_context(unsigned flags = 0, int ordinal = 0);  // Current, with the kernels loaded.

// A green context on all of device 0. It has the kernels loaded, and is not current.
struct Green {
  CUgreenCtx handle = nullptr;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
};
Green new_green_context();

// The body starts on device 0. Each fails the test unless the process exits with 0.
Outcome scenario(const Environment& environment, const Body& body);
Outcome bare_scenario(const Environment& environment, const Body& body);  // Nothing is loaded.

CUstream new_stream();
CUstream blocking_stream();
CUevent new_event(unsigned flags = 0);
CUdeviceptr device_block(size_t bytes);
CUdeviceptr async_block(size_t bytes, CUstream stream);
int* pinned_block(size_t bytes, unsigned flags = 0);
CUdeviceptr managed_block(size_t bytes);
CUarray new_array(size_t width, size_t height, size_t depth = 0);  // Of floats.
CUmemoryPool new_pool(size_t most_bytes = 0,
                      int ordinal = 0);  // One with a limit is left to the driver.
CUmemoryPool default_pool(int ordinal = 0);
uint64_t pool_attribute(CUmemPool_attribute attribute, CUmemoryPool pool = default_pool());
CUmemAllocationProp device_memory_properties();
CUdeviceptr two_mappings_in_a_row(size_t bytes_each);  // Each is of a cuMemCreate of its own.
size_t free_bytes();

// A way to allocate, and the free that goes with it.
struct BlockKind {
  std::string name;
  std::function<CUresult(CUdeviceptr*)> allocate;
  std::function<CUresult(CUdeviceptr)> free;
  bool pinned = false;

  CUdeviceptr make() const;
};

// Every kind whose free waits: device memory of several sizes, pitched, managed and pinned.
std::vector<BlockKind> waiting_kinds();

// Those, and the kinds that are allocated or freed on `stream`. Each block has at least 1 KiB.
std::vector<BlockKind> every_kind(CUstream stream);

// Names the case that a scenario has reached, for whoever reads its failure.
void trying(const std::string& what);

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

inline void* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Both touch a sample of the words. On the simulated driver all work is slow: it runs only when
// something waits for it.
void fill(CUdeviceptr data, size_t bytes, int value, CUstream stream = nullptr, int delay_ms = 0);
inline void slow_fill(CUdeviceptr data, size_t bytes, int value, CUstream stream = nullptr) {
  fill(data, bytes, value, stream, 30);
}
void check(CUdeviceptr data, size_t bytes, int value, CUdeviceptr mismatches, CUstream stream);

// A kernel that prints "say VALUE" on a line, and one that writes to an illegal address.
void say(int value, CUstream stream = nullptr, int delay_ms = 0);
void fault(CUstream stream = nullptr, int delay_ms = 0);

// Queues `body` as a host function.
void on_host(CUstream stream, Body body);

// Ends the stream's capture, and drops the graph.
CUresult finish_capture(CUstream stream);

// Lets queued work end without a call that waits for it.
void let_work_end();

// Waits for the context, and reads the first and last words that fill() writes.
bool holds(CUdeviceptr data, size_t bytes, int value);

// Runs `body` on a new thread with the same context current.
std::thread start_thread(Body body);
inline void on_another_thread(Body body) { start_thread(std::move(body)).join(); }

// Polls for up to ten seconds.
bool eventually(const std::function<bool()>& condition);

// One backend and free mode.
struct Configuration {
  std::string name;
  Environment environment;
  bool has(const std::string& word) const { return name.find(word) != std::string::npos; }
};
void PrintTo(const Configuration& configuration, std::ostream* out);  // NOLINT: GoogleTest's name.

// The suite that every backend and free mode passes.
class Everywhere : public testing::TestWithParam<Configuration> {
 protected:
  // NoPool goes without `if_pooling`, whose settings would contradict it.
  static Outcome run(const Body& body, Environment more = {}, const Environment& if_pooling = {});
  static bool is(const std::string& word) { return GetParam().has(word); }

  // What the opt-in modes give up.
  static bool free_orders_streams() { return !is("Deferred"); }
  static bool free_blocks_the_host() { return !is("Deferred") && !is("Event"); }
};

}  // namespace gpumem::test

#define NEEDS(condition) \
  if (!(condition)) GTEST_SKIP() << "needs " #condition
#define NEEDS_SIMULATOR() NEEDS(!on_gpu())
