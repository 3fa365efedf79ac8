// The state of the simulated machine. One lock guards all of it.
#pragma once

#include <cuda.h>
#include <pthread.h>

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
  uint64_t id = 0;  // Unlike the handle, never reused.
  std::shared_ptr<gpusim::Queue> queue = std::make_shared<gpusim::Queue>();
  gpusim::Clock clock;
  std::shared_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  CUcontext context = nullptr;
  bool timed = false;
  bool sleeps = false;  // CU_EVENT_BLOCKING_SYNC
  gpusim::Clock clock;
  std::shared_ptr<CUgraph_st> capture;
};

struct CUctx_st {
  int device = 0;
  bool alive = false;
  int retains = 0;
  CUcontext primary = nullptr;  // Set in a green context, whose handle is also its CUgreenCtx.
  unsigned flags = 0;
  size_t bytes = 0;         // What it takes of the card for itself.
  size_t stream_pages = 0;  // Some of those bytes.
  std::string printed;      // By kernels, and not yet flushed.
  CUresult sticky = CUDA_SUCCESS;
  CUstream legacy = nullptr;
  std::map<uint64_t, CUstream> per_thread;
  std::set<CUcontext> reaches;
  gpusim::Clock all;       // All its work, and its green contexts'.
  gpusim::Clock barrier;   // What cuCtxWaitEvent has put before all later work.
  gpusim::Clock blocking;  // The work of its blocking streams.
  int frees_waiting = 0;   // These hold up launches.

  // The context that owns this one's memory, flags and printed text.
  CUcontext root() { return primary == nullptr ? this : primary; }
};

struct CUmemPoolHandle_st {
  struct Idle {
    CUdeviceptr address;
    size_t bytes;
    gpusim::Clock freed;
    bool observed = false;  // Only after a wait for a stream or a context can it be trimmed.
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
inline constexpr size_t kContextBytes = 8 * kMiB;  // A real one takes far more.
inline constexpr size_t kPerThreadStreamBytes = kPage;
inline constexpr int kMostDevices = 8;
inline constexpr int kHost = -1;  // In place of a device, for pinned memory.

// Device memory is host memory here, so that kernels and copies can work on it.
struct Allocation {
  enum class Kind { kDevice, kPinned, kManaged, kPool, kMapped, kRegistered, kArray };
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
  CUDA_ARRAY3D_DESCRIPTOR array{};
  bool read_mostly = false;  // These two for Kind::kManaged.
  int prefetched_to = CU_DEVICE_INVALID;
};

// 2 MiB that one context's small blocks share. It lives from its first block to its last.
struct Page {
  struct Owner {
    CUcontext context;
    Allocation::Kind kind;
    unsigned flags;
    bool operator==(const Owner&) const = default;
  };
  Owner owner;
  CUdeviceptr start;
  std::map<CUdeviceptr, size_t> gaps;
};

// A cuMemAlloc block that was freed on a stream, until the host waits for that or its context.
struct Lingering {
  CUdeviceptr address;
  Allocation allocation;
  CUstream stream;
  Clock freed;
};

struct Physical {
  int device;
  size_t bytes;
  int references;
  CUdeviceptr backing;  // Names its bytes in the order check, wherever they are mapped.
  std::set<CUdeviceptr> mapped_at{};
  void* parked = nullptr;  // Its contents, while a handle outlasts its last mapping.
};

struct Usage {
  std::atomic<uint64_t> used;
  std::atomic<uint64_t> peak;
};

// In memory that forked processes can share.
struct Cards {
  Usage memory[kMostDevices];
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
  std::deque<CUctx_st> green_contexts;
  std::deque<CUstream_st> streams;
  std::vector<CUstream> spare_streams;
  std::deque<CUevent_st> events;
  std::vector<CUevent> spare_events;
  std::list<CUmemPoolHandle_st> pools;
  std::vector<std::shared_ptr<CUgraph_st>> captures;
  std::map<CUdeviceptr, Allocation> allocations;
  std::list<Page> pages;  // Oldest first.
  Usage pinned{};
  std::vector<Lingering> lingering;
  std::map<CUdeviceptr, size_t> reservations;
  std::map<CUmemGenericAllocationHandle, Physical> physical;
  CUdeviceptr next_backing = CUdeviceptr{1} << 60;  // Above all real addresses.
  uint64_t next_id = 1;
  pthread_key_t thread_end{};  // Set on each thread that has a per-thread stream.
  Work work;
  bool has_callback_thread = false;

  std::map<std::string_view, uint64_t> calls;
  uint64_t blocked_threads = 0;
  std::string failing_function;
  uint64_t calls_until_failure = 0;
  CUresult failure = CUDA_SUCCESS;

  bool has_trait(const char* trait) const { return traits.find(trait) != std::string::npos; }
  bool has_device(int device) const { return device >= 0 && size_t(device) < devices.size(); }
  std::vector<CUcontext> living_contexts();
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

// Contexts
CUcontext current_context();
CUresult check(CUcontext context);
CUresult retain_primary(CUdevice device);
CUresult release_primary(CUdevice device);
void close_context(CUcontext context);
CUresult record_context_event(CUcontext context, CUevent event);
CUresult order_context_after(CUcontext context, CUevent event);
void fault_device(int device);

// Waits. All but the first let the lock go.
void flush_printed(CUcontext context);
CUresult wait_for(Clock clock, CUcontext context, bool sleeps);  // Flushes, and returns any fault.
CUresult wait_for(const Clock& clock, CUcontext context);        // Sleeps as its flags say.
void wait_for_frees_in(CUcontext context);
bool last_wait_slept();

// Host functions, and what a call from one gets
bool in_host_function();
inline CUresult refuse_in_host_function() {
  return in_host_function() ? CUDA_ERROR_NOT_PERMITTED : CUDA_SUCCESS;
}
bool works_in_host_function(std::string_view function);

// Streams
CUstream new_stream(CUcontext context, bool blocking);
void destroy_stream(CUstream stream);
void end_per_thread_streams();          // The calling thread's.
CUresult resolve(CUstream& stream);     // Turns a special handle into the stream that it names.
CUresult begin_work(CUstream& stream);  // The same, for a call that queues something or waits.
Clock next_clock(CUstream stream);      // What new work on the stream would come after.
void advance(CUstream stream, const Clock& clock);  // Puts the stream behind all that it covers.
CUresult submit(CUstream stream, const std::vector<Access>& accesses, std::function<void()> run);
CUresult check_event(CUevent event);
CUresult refuse_if_unsafe_in_capture();
CUresult end_captures_in(CUcontext context);

// Memory
CUresult allocate(CUdeviceptr* address, size_t bytes, Allocation::Kind kind, unsigned flags = 0);
CUresult begin_free();
CUresult wait_and_free(CUdeviceptr address);
void drop_unused_stream_pages(CUcontext context);
bool take_memory(int device, size_t bytes);
void return_memory(int device, size_t bytes);
// Both return 0 when there are no addresses left, and the second also when the card is full.
CUdeviceptr new_addresses(size_t bytes, size_t alignment = 1, CUdeviceptr hint = 0);
CUdeviceptr place_block(Allocation& block);  // Sets its footprint.
void remove_block(CUdeviceptr address, const Allocation& block);
std::vector<Access> with_backing(const std::vector<Access>& accesses);
void drop_addresses(CUdeviceptr address, size_t bytes);
std::pair<const CUdeviceptr, Allocation>* allocation_at(CUdeviceptr address);
bool can_reach(CUcontext context, const Allocation& memory);
void require_reachable(CUstream stream, CUdeviceptr address, size_t bytes);
void release_allocation(CUdeviceptr address);
void free_to_pool(CUdeviceptr address, const Clock& freed, CUstream stream = nullptr);
void trim_pools_after_wait();

// Copies. `waits` is set for the calls that take no stream.
CUresult copy_either_way(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream,
                         bool waits);
CUresult copy_on_devices(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream);
CUresult copy_to_device(CUdeviceptr device, const void* host, size_t bytes, CUstream stream,
                        bool waits);
void release_lingering(const std::function<bool(CUstream)>& was_waited_for);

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
