#include "tests/support/scenario.h"

#include <array>
#include <map>
#include <mutex>
#include <set>

#include "tools/sim/kernel_arguments.h"

namespace gpumem::test {
namespace {

struct Kernels {
  CUfunction fill = nullptr;
  CUfunction check = nullptr;
  CUfunction say = nullptr;
  CUfunction fault = nullptr;
};

std::mutex kernels_mutex;
std::map<CUcontext, Kernels>& kernels = *new std::map<CUcontext, Kernels>;  // Outlives exit().

std::string driver_kind() {
  const char* kind = std::getenv("SCENARIO_DRIVER");
  return kind == nullptr ? "" : kind;
}

size_t stride_for(size_t bytes) { return round_up(bytes / (on_gpu() ? 1024 : 4) + 1, sizeof(int)); }

void launch(CUfunction Kernels::*kernel, KernelArguments arguments, CUstream stream) {
  std::unique_lock lock(kernels_mutex);
  CUfunction function = kernels.at(current_context()).*kernel;
  lock.unlock();
  std::array<void*, 1> parameters{&arguments};
  OK(cu.LaunchKernel(function, 1, 1, 1, 256, 1, 1, 0, stream, parameters.data(), nullptr));
}

std::vector<Configuration> configurations() {
  std::vector<Configuration> all{{"NoPool", {"GPUMEM_USE_POOL=0"}}};
  for (const auto& [backend, variable] : {std::pair{"BlockCache", "GPUMEM_USE_POOL=1"},
                                          {"Arena", "GPUMEM_USE_VMM=1"},
                                          {"DriverPool", "GPUMEM_USE_ASYNC=1"}}) {
    for (const std::string mode : {"Auto", "Sync", "Event", "Deferred"}) {
      all.push_back({backend + mode, {variable, "GPUMEM_FREE=" + mode}});
    }
  }
  if (!on_gpu()) all.push_back({"OldDriver", {"SCENARIO_DRIVER=old"}});
  // A sanitizer runs the defaults, and each other backend in one of the opt-in free modes.
  std::set<std::string> only;
#ifdef __SANITIZE_THREAD__
  only = {"BlockCacheAuto", "ArenaEvent", "DriverPoolDeferred"};
#elif defined(__SANITIZE_ADDRESS__)
  only = {"BlockCacheAuto", "ArenaDeferred", "DriverPoolEvent", "OldDriver"};
#endif
  std::erase_if(
      all, [&](const Configuration& each) { return !only.empty() && !only.contains(each.name); });
  return all;
}

}  // namespace

CudaApi cu;
const GpusimControls* sim = nullptr;

bool on_gpu() { return driver_kind() == "gpu"; }

void load_driver(bool per_thread) {
  const std::string simulated =
      built(driver_kind() == "old" ? "sim-old/libcuda.so.1" : "sim/libcuda.so.1");
  REQUIRE(cu.load(on_gpu() ? "libcuda.so.1" : simulated.c_str(), per_thread));
  if (!on_gpu())
    sim = reinterpret_cast<decltype(&gpusim_controls)>(dlsym(cu.library, "gpusim_controls"))();
}

CUcontext use_device(int ordinal) {
  CUcontext context = nullptr;
  OK(cu.Init(0));
  OK(cu.DevicePrimaryCtxRetain(&context, ordinal));
  OK(cu.CtxSetCurrent(context));
  load_kernels();
  // Without gpumem's help, driver 580 can hang an ending thread: see docs/driver-facts.md.
  const char* use_pool = std::getenv("GPUMEM_USE_POOL");
  if (on_gpu() && use_pool != nullptr && std::string_view(use_pool) == "0") {
    OK(cu.LaunchHostFunc(
        CU_STREAM_LEGACY, [](void* /*data*/) {}, nullptr));
  }
  return context;
}

// Loading a kernel lazily would wait for the device and hide a race.
void load_kernels() {
  CUmodule module = nullptr;
  Kernels loaded;
  OK(cu.ModuleLoad(&module, built("tests/kernels.ptx").c_str()));
  OK(cu.ModuleGetFunction(&loaded.fill, module, "fill"));
  OK(cu.ModuleGetFunction(&loaded.check, module, "check"));
  OK(cu.ModuleGetFunction(&loaded.say, module, "say"));
  OK(cu.ModuleGetFunction(&loaded.fault, module, "fault"));
  {
    const std::lock_guard lock(kernels_mutex);
    kernels[current_context()] = loaded;
  }
  fill(0, 0, 0);
  check(0, 0, 0, 0, nullptr);
  OK(cu.CtxSynchronize());
}

CUcontext current_context() {
  CUcontext context = nullptr;
  OK(cu.CtxGetCurrent(&context));
  return context;
}

CUcontext new_context(unsigned flags, int ordinal) {
  CUcontext context = nullptr;
  OK(cu.CtxCreate(&context, nullptr, flags, ordinal));
  load_kernels();
  return context;
}

Green new_green_context() {
  CUdevResource multiprocessors{};
  OK(cu.DeviceGetDevResource(0, &multiprocessors, CU_DEV_RESOURCE_TYPE_SM));
  CUdevResourceDesc description = nullptr;
  OK(cu.DevResourceGenerateDesc(&description, &multiprocessors, 1));
  Green green;
  OK(cu.GreenCtxCreate(&green.handle, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  OK(cu.CtxFromGreenCtx(&green.context, green.handle));
  OK(cu.GreenCtxStreamCreate(&green.stream, green.handle, CU_STREAM_NON_BLOCKING, 0));
  OK(cu.CtxPushCurrent(green.context));
  load_kernels();
  CUcontext popped = nullptr;
  OK(cu.CtxPopCurrent(&popped));
  return green;
}

Outcome bare_scenario(const Environment& environment, const Body& body) {
  Outcome outcome = run_forked(environment, body);
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  return outcome;
}

Outcome scenario(const Environment& environment, const Body& body) {
  return bare_scenario(environment, [&] {
    load_driver();
    use_device();
    body();
  });
}

CUstream new_stream() {
  CUstream stream = nullptr;
  OK(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUstream blocking_stream() {
  CUstream stream = nullptr;
  OK(cu.StreamCreate(&stream, CU_STREAM_DEFAULT));
  return stream;
}

CUevent new_event(unsigned flags) {
  CUevent event = nullptr;
  OK(cu.EventCreate(&event, flags));
  return event;
}

CUdeviceptr device_block(size_t bytes) {
  CUdeviceptr address = 0;
  OK(cu.MemAlloc(&address, bytes));
  return address;
}

CUdeviceptr async_block(size_t bytes, CUstream stream) {
  CUdeviceptr address = 0;
  OK(cu.MemAllocAsync(&address, bytes, stream));
  return address;
}

int* pinned_block(size_t bytes, unsigned flags) {
  void* pointer = nullptr;
  OK(cu.MemHostAlloc(&pointer, bytes, flags));
  return static_cast<int*>(pointer);
}

CUdeviceptr managed_block(size_t bytes) {
  CUdeviceptr block = 0;
  OK(cu.MemAllocManaged(&block, bytes, CU_MEM_ATTACH_GLOBAL));
  return block;
}

CUarray new_array(size_t width, size_t height, size_t depth) {
  const CUDA_ARRAY_DESCRIPTOR plane{width, height, CU_AD_FORMAT_FLOAT, 1};
  const CUDA_ARRAY3D_DESCRIPTOR volume{width, height, depth, CU_AD_FORMAT_FLOAT, 1, 0};
  CUarray array = nullptr;
  OK(depth == 0 ? cu.ArrayCreate(&array, &plane) : cu.Array3DCreate(&array, &volume));
  return array;
}

CUmemoryPool new_pool(size_t most_bytes, int ordinal) {
  CUmemPoolProps properties{};
  properties.location.id = ordinal;
  properties.maxSize = most_bytes;
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemoryPool pool = nullptr;
  OK(cu.MemPoolCreate(&pool, &properties));
  return pool;
}

CUmemoryPool default_pool(int ordinal) {
  CUmemoryPool pool = nullptr;
  OK(cu.DeviceGetDefaultMemPool(&pool, ordinal));
  return pool;
}

uint64_t pool_attribute(CUmemPool_attribute attribute, CUmemoryPool pool) {
  cuuint64_t value = 0;
  OK(cu.MemPoolGetAttribute(pool, attribute, &value));
  return value;
}

CUmemAllocationProp device_memory_properties() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  return properties;
}

CUdeviceptr two_mappings_in_a_row(size_t bytes_each) {
  const CUmemAllocationProp properties = device_memory_properties();
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr range = 0;
  OK(cu.MemAddressReserve(&range, 2 * bytes_each, 0, 0, 0));
  for (const CUdeviceptr half : {range, range + bytes_each}) {
    CUmemGenericAllocationHandle handle = 0;
    OK(cu.MemCreate(&handle, bytes_each, &properties, 0));
    OK(cu.MemMap(half, bytes_each, 0, handle, 0));
    OK(cu.MemSetAccess(half, bytes_each, &access, 1));
  }
  return range;
}

size_t free_bytes() {
  size_t free = 0;
  size_t total = 0;
  OK(cu.MemGetInfo(&free, &total));
  return free;
}

CUdeviceptr BlockKind::make() const {
  CUdeviceptr block = 0;
  OK(allocate(&block));
  return block;
}

std::vector<BlockKind> waiting_kinds() {
  const auto free_device = [](CUdeviceptr block) { return cu.MemFree(block); };
  const auto free_pinned = [](CUdeviceptr block) { return cu.MemFreeHost(pointer_to(block)); };
  const auto on_host = [](auto allocate) {
    return [=](CUdeviceptr* block) {
      void* pointer = nullptr;
      const CUresult result = allocate(&pointer);
      *block = address_of(pointer);
      return result;
    };
  };
  const auto pitched = [](CUdeviceptr* block) {
    size_t pitch = 0;
    return cu.MemAllocPitch(block, &pitch, 1000, 100, 4);
  };
  return {{"small", [](CUdeviceptr* block) { return cu.MemAlloc(block, kKiB); }, free_device},
          {"large", [](CUdeviceptr* block) { return cu.MemAlloc(block, 40 * kMiB); }, free_device},
          {"pitched", pitched, free_device},
          {"managed",
           [](CUdeviceptr* block) { return cu.MemAllocManaged(block, kKiB, CU_MEM_ATTACH_GLOBAL); },
           free_device},
          {"pinned", on_host([](void** block) { return cu.MemAllocHost(block, kKiB); }),
           free_pinned, true},
          {"portable", on_host([](void** block) {
             return cu.MemHostAlloc(block, 4 * kMiB, CU_MEMHOSTALLOC_PORTABLE);
           }),
           free_pinned, true}};
}

std::vector<BlockKind> every_kind(CUstream stream) {
  const auto allocate = [=](CUdeviceptr* block) { return cu.MemAllocAsync(block, kMiB, stream); };
  const auto free = [=](CUdeviceptr block) { return cu.MemFreeAsync(block, stream); };
  const auto from = [=](CUmemoryPool pool) {
    return [=](CUdeviceptr* block) { return cu.MemAllocFromPoolAsync(block, kMiB, pool, stream); };
  };
  std::vector<BlockKind> all = waiting_kinds();
  all.push_back({"async", allocate, free});
  all.push_back({"from a pool", from(new_pool()), free});
  all.push_back({"from a pool with a limit", from(new_pool(kGiB)), free});
  all.push_back({"async, then cuMemFree", allocate, all.front().free});
  all.push_back({"cuMemAlloc, then async", all.front().allocate, free});
  return all;
}

void trying(const std::string& what) { std::fprintf(stderr, "trying %s\n", what.c_str()); }

void fill(CUdeviceptr data, size_t bytes, int value, CUstream stream, int delay_ms) {
  launch(&Kernels::fill, {data, bytes, stride_for(bytes), value, delay_ms, 0}, stream);
}

void check(CUdeviceptr data, size_t bytes, int value, CUdeviceptr mismatches, CUstream stream) {
  launch(&Kernels::check, {data, bytes, stride_for(bytes), value, 0, mismatches}, stream);
}

void say(int value, CUstream stream, int delay_ms) {
  launch(&Kernels::say, {0, 0, 0, value, delay_ms, 0}, stream);
}

void fault(CUstream stream, int delay_ms) {
  launch(&Kernels::fault, {0, 0, 0, 0, delay_ms, 0}, stream);
}

void on_host(CUstream stream, Body body) {
  const auto call = [](void* data) { (*std::unique_ptr<Body>(static_cast<Body*>(data)))(); };
  OK(cu.LaunchHostFunc(stream, call, new Body(std::move(body))));
}

CUresult finish_capture(CUstream stream) {
  CUgraph graph = nullptr;
  const CUresult result = cu.StreamEndCapture(stream, &graph);
  if (graph != nullptr) OK(cu.GraphDestroy(graph));
  return result;
}

void let_work_end() {
  on_gpu() ? std::this_thread::sleep_for(std::chrono::milliseconds(300)) : sim->step();
}

bool holds(CUdeviceptr data, size_t bytes, int value) {
  int first = 0;
  int last = 0;
  OK(cu.CtxSynchronize());
  OK(cu.MemcpyDtoH(&first, data, sizeof first));
  OK(cu.MemcpyDtoH(&last, data + round_down(bytes - sizeof last, stride_for(bytes)), sizeof last));
  return first == value && last == value;
}

std::thread start_thread(Body body) {
  return std::thread([context = current_context(), run = std::move(body)] {
    OK(cu.CtxSetCurrent(context));
    run();
  });
}

bool eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 5000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

void PrintTo(const Configuration& configuration, std::ostream* out) { *out << configuration.name; }

Outcome Everywhere::run(const Body& body, Environment more, const Environment& if_pooling) {
  if (!is("NoPool")) more.insert(more.end(), if_pooling.begin(), if_pooling.end());
  more.insert(more.begin(), GetParam().environment.begin(), GetParam().environment.end());
  return scenario(more, body);
}

INSTANTIATE_TEST_SUITE_P(, Everywhere, testing::ValuesIn(configurations()),
                         [](const auto& each) { return each.param.name; });

}  // namespace gpumem::test
