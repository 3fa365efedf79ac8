// The state of the simulated machine. One lock guards all of it.
#pragma once

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <set>
#include <string_view>
#include <thread>

#include "core/base/units.h"
#include "tools/sim/work.h"

// The handles of cuda.h point to these.
// NOLINTBEGIN(readability-identifier-naming)
struct CUgraph_st {  // A capture.
  CUstream origin = nullptr;
  CUstreamCaptureMode mode{};
  std::thread::id thread;
  bool invalidated = false;
};

struct CUstream_st {
  CUcontext context = nullptr;  // Null once destroyed.
  bool blocking = true;
  std::shared_ptr<gpusim::Queue> queue = std::make_shared<gpusim::Queue>();
  gpusim::Clock clock;
  std::shared_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  CUcontext context = nullptr;
  bool timed = false;
  gpusim::Clock clock;
  std::shared_ptr<CUgraph_st> capture;
};

struct CUctx_st {
  int device = 0;
  bool alive = false;
  int retains = 0;
  CUresult sticky = CUDA_SUCCESS;
  CUstream legacy = nullptr;
  std::map<uint64_t, CUstream> per_thread;
  std::set<CUcontext> reaches;
  gpusim::Clock all;       // All its work.
  gpusim::Clock barrier;   // What cuCtxWaitEvent has put before all later work.
  gpusim::Clock blocking;  // The work of its blocking streams.
  int frees_waiting = 0;   // These hold up launches.
};

struct CUmemPoolHandle_st {
  struct Idle {
    CUdeviceptr address;
    size_t bytes;
    gpusim::Clock freed;
    bool observed = false;         // Only after a wait for a stream or a context can it be trimmed.
    CUstream lost_with = nullptr;  // For a cudaMalloc block, the stream that freed it.
  };
  int device = 0;
  std::map<CUmemPool_attribute, uint64_t> attributes;
  std::vector<Idle> idle;
  std::set<int> readers;
};
// NOLINTEND(readability-identifier-naming)

namespace gpusim {

using gpumem::kMiB;
using gpumem::round_up;

inline constexpr size_t kPage = 2 * kMiB;
inline constexpr size_t kContextBytes = 8 * kMiB;
inline constexpr int kMostDevices = 8;

// Device memory is host memory here, so that kernels and copies can work on it.
struct Allocation {
  enum class Kind { kDevice, kPinned, kManaged, kPool, kMapped };
  Kind kind = Kind::kDevice;
  size_t bytes = 0;
  size_t footprint = 0;
  int device = 0;
  CUcontext context = nullptr;
  CUmemoryPool pool = nullptr;
  unsigned flags = 0;
  uint64_t id = 0;
  bool sync_memops = false;
  CUmemGenericAllocationHandle physical = 0;
  std::set<int> readers{};  // Kind::kMapped.
};

struct Physical {
  int device;
  size_t bytes;
  int references;
};

// In memory that forked processes can share.
struct Cards {
  std::atomic<uint64_t> used[kMostDevices];
  uint64_t identity;
};

struct Device {
  CUctx_st primary;
  CUmemPoolHandle_st default_pool;
  CUmemoryPool current_pool = nullptr;
};

struct Machine {
  std::mutex mutex;
  std::condition_variable_any changed;
  bool started = false;
  bool forked = false;
  size_t memory = 0;
  std::string traits;
  Cards* cards = nullptr;
  std::deque<Device> devices;

  std::deque<CUctx_st> created_contexts;
  std::deque<CUstream_st> streams;
  std::vector<CUstream> spare_streams;
  std::deque<CUevent_st> events;
  std::list<CUmemPoolHandle_st> pools;
  std::vector<std::shared_ptr<CUgraph_st>> captures;
  std::map<CUdeviceptr, Allocation> allocations;
  std::map<CUdeviceptr, size_t> reservations;
  std::map<CUmemGenericAllocationHandle, Physical> physical;
  uint64_t next_id = 1;
  Work work;

  std::map<std::string_view, uint64_t> calls;
  uint64_t blocked_threads = 0;
  std::string failing_function;
  uint64_t calls_until_failure = 0;
  CUresult failure = CUDA_SUCCESS;

  bool has_trait(const char* trait) const { return traits.find(trait) != std::string::npos; }
  bool has_device(int device) const { return device >= 0 && size_t(device) < devices.size(); }
};

Machine& machine();

// Holds the lock for one call into the driver, counts the call, and may fail it.
class Entry {
 public:
  Entry(const char* function, bool can_fail);
  CUresult result = CUDA_SUCCESS;

 private:
  std::lock_guard<std::mutex> lock_;
};

void* find_function(std::string_view name, int version, bool per_thread);

// Contexts and streams
CUcontext current_context();
CUresult check(CUcontext context);
CUstream new_stream(CUcontext context, bool blocking);
void destroy_stream(CUstream stream);
CUresult resolve(CUstream& stream);
Clock next_clock(CUstream stream);                  // What new work on the stream would come after.
void advance(CUstream stream, const Clock& clock);  // Puts the stream behind all that it covers.
CUresult submit(CUstream stream, const std::vector<Access>& accesses, std::function<void()> run);
void wait_for(Clock clock);
CUresult refuse_if_unsafe_in_capture();
CUresult end_captures_in(CUcontext context);

// Memory
bool take_memory(int device, size_t bytes);
void return_memory(int device, size_t bytes);
CUdeviceptr new_addresses(size_t bytes);
void drop_addresses(CUdeviceptr address, size_t bytes);
std::pair<const CUdeviceptr, Allocation>* allocation_at(CUdeviceptr address);
void release_allocation(CUdeviceptr address);
void free_to_pool(CUdeviceptr address, const Clock& freed, CUstream stream = nullptr);
void trim_pools_after_wait();
void lose_blocks_freed_on(CUstream stream);

inline void* to_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace gpusim

#define SIM_TRY(call)                                                             \
  do {                                                                            \
    if (const CUresult refusal = (call); refusal != CUDA_SUCCESS) return refusal; \
  } while (false)

#define SIM_REQUIRE(condition) SIM_TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

// The first line of each function. A test can inject a failure into the first kind.
#define SIM_ENTER()                          \
  const gpusim::Entry entry(__func__, true); \
  SIM_TRY(entry.result)
#define SIM_ENTER_INFALLIBLE()                \
  const gpusim::Entry entry(__func__, false); \
  SIM_TRY(entry.result)
