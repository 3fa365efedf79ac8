#include "tests/scenarios/random_program.h"

#include <cmath>

namespace gpumem::test {
namespace {

constexpr size_t kMostBlocksInLane = 8;

// Under TSan a check costs several steps, and its locks order the threads, which can hide a race.
#ifdef __SANITIZE_THREAD__
constexpr unsigned kStepsPerCheck = 16;
#else
constexpr unsigned kStepsPerCheck = 1;
#endif

// Injected failures are for gpumem's calls and the allocating ones, not for the test's own work.
class NoInjection {
 public:
  NoInjection() { pause(true); }
  ~NoInjection() { pause(false); }
  NoInjection(const NoInjection&) = delete;
  NoInjection& operator=(const NoInjection&) = delete;

 private:
  static void pause(bool paused) {
    if (sim != nullptr) sim->pause_failure(paused);
  }
};

CUdeviceptr new_counter() {
  const CUdeviceptr counter = async_block(sizeof(int), nullptr);  // Outlives a reset.
  OK(cu.MemsetD8Async(counter, 0, sizeof(int), nullptr));
  OK(cu.CtxSynchronize());
  return counter;
}

}  // namespace

RandomProgram::World::World(int devices) {
  for (int device = 0; device < devices; ++device) {
    contexts.push_back(use_device(device));
    mismatches.push_back(new_counter());
    pools.push_back(new_pool(0, device));
    ++allocations;
    peak_bytes = live_bytes += sizeof(int);
  }
}

void RandomProgram::World::reset_device(size_t device) {
  const NoInjection quiet;
  OK(cu.CtxSetCurrent(contexts[device]));
  OK(cu.CtxSynchronize());
  OK(cu.DevicePrimaryCtxReset(static_cast<int>(device)));
  contexts[device] = use_device(static_cast<int>(device));
}

void RandomProgram::World::require_no_mismatch() {
  const NoInjection quiet;
  for (size_t device = 0; device < contexts.size(); ++device) {
    OK(cu.CtxSetCurrent(contexts[device]));
    REQUIRE(holds(mismatches[device], sizeof(int), 0));
  }
}

RandomProgram::RandomProgram(World& world, unsigned seed) : world_(world), random_(seed) {
  const NoInjection quiet;
  for (size_t device = 0; device < world.contexts.size(); ++device) {
    OK(cu.CtxSetCurrent(world.contexts[device]));
    for (CUstream stream : {new_stream(), new_stream(), CU_STREAM_PER_THREAD}) {
      lanes_.push_back({device, stream, new_event(), {}, stream == CU_STREAM_PER_THREAD});
    }
    if (!world.uses_legacy_stream) continue;
    for (CUstream stream : {blocking_stream(), CU_STREAM_LEGACY}) {
      lanes_.push_back({device, stream, new_event(), {}, true});
    }
  }
}

RandomProgram::~RandomProgram() {
  for (Lane& lane : lanes_) {
    std::unique_lock lock(world_.mutex);
    std::erase_if(world_.handed_over, [&](const Block& block) {
      if (block.device == lane.device) lane.blocks.push_back(block);
      return block.device == lane.device;
    });
    lock.unlock();
    while (!enter(lane).blocks.empty()) free_one(lane);
    if (lane.stream != CU_STREAM_PER_THREAD && lane.stream != CU_STREAM_LEGACY) {
      OK(cu.StreamDestroy(lane.stream));
    }
    OK(cu.EventDestroy(lane.event));
    lane.blocking = false;  // No later lane may free on it.
  }
}

void RandomProgram::step() {
  static const auto check_invariants =
      reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "gpumem_check_invariants"));
  REQUIRE(check_invariants != nullptr);
  make_random_call();
  if (++steps_ % kStepsPerCheck == 0) check_invariants();
}

void RandomProgram::make_random_call() {
  Lane& lane = enter(lanes_[below(lanes_.size())]);
  const size_t choice = below(100);
  if (choice < 40 && lane.blocks.size() < kMostBlocksInLane) return allocate(lane);
  if (choice < 75) return free_one(lane);
  if (choice < 83) return move_to_another_stream(lane);
  if (choice < 87) return move_between_threads(lane);
  if (choice < 89) return replace_stream(lane);
  if (choice < 90) return capture(lane);
  if (choice < 91)
    return must([&] { return cu.MemPoolTrimTo(default_pool(static_cast<int>(lane.device)), 0); });
  if (choice < 95) return must([&] { return cu.StreamSynchronize(lane.stream); });
  if (choice < 98 && sim != nullptr) return sim->step();
  const NoInjection quiet;
  free_bytes();
}

RandomProgram::Lane& RandomProgram::enter(Lane& lane) {
  OK(cu.CtxSetCurrent(world_.contexts[lane.device]));
  return lane;
}

void RandomProgram::allocate(Lane& lane) {
  const size_t choice = below(world_.frees_wait ? 20 : 19);
  const Kind kind = choice < world_.async_share ? Kind::kAsync
                    : choice < 19               ? Kind::kWhole
                                                : Kind::kPinned;
  const auto largest = static_cast<double>(kind == Kind::kPinned ? kMiB : world_.largest);
  auto bytes =
      static_cast<size_t>(4 * std::pow(largest / 4, static_cast<double>(below(1000)) / 999));
  CUdeviceptr address = 0;
  CUresult result = CUDA_SUCCESS;
  if (kind == Kind::kAsync) {
    result = bytes % 3 == 0
                 ? cu.MemAllocFromPoolAsync(&address, bytes, world_.pools[lane.device], lane.stream)
                 : cu.MemAllocAsync(&address, bytes, lane.stream);
  } else if (kind == Kind::kPinned) {
    void* pointer = nullptr;
    result = cu.MemHostAlloc(&pointer, bytes, below(2));
    address = address_of(pointer);
  } else if (choice == 18) {
    size_t pitch = 0;
    result = cu.MemAllocPitch(&address, &pitch, bytes / 3 + 1, 3, 4);
    bytes = 3 * pitch;
  } else {
    result = cu.MemAlloc(&address, bytes);
  }
  if (result != CUDA_SUCCESS && world_.calls_may_fail) return;
  OK(result);
  {
    const std::lock_guard lock(world_.mutex);
    const auto next = world_.live.lower_bound(address);
    REQUIRE(next == world_.live.end() || next->first >= address + bytes);
    REQUIRE(next == world_.live.begin() ||
            std::prev(next)->first + std::prev(next)->second <= address);
    world_.live[address] = bytes;
    if (kind != Kind::kPinned) {
      ++world_.allocations;
      world_.peak_bytes = std::max(world_.peak_bytes, world_.live_bytes += bytes);
    }
  }
  lane.blocks.push_back({kind, address, bytes, static_cast<int>(random_()), lane.device});
  const NoInjection quiet;
  fill(address, bytes, lane.blocks.back().value, lane.stream, below(2000) == 0 ? 2 : 0);
}

void RandomProgram::free_one(Lane& lane) {
  if (lane.blocks.empty()) return;
  std::swap(lane.blocks[below(lane.blocks.size())], lane.blocks.back());
  const Block block = lane.blocks.back();
  lane.blocks.pop_back();
  {
    const NoInjection quiet;
    CUdeviceptr base = 0;
    OK(cu.MemGetAddressRange(&base, nullptr, block.address + block.bytes / 2));
    REQUIRE_EQ(base, block.address);
    check(block.address, block.bytes, block.value, world_.mismatches[lane.device], lane.stream);
    const std::lock_guard lock(world_.mutex);
    world_.live.erase(block.address);
    if (block.kind != Kind::kPinned) world_.live_bytes -= block.bytes;
  }
  if (block.kind == Kind::kPinned) {
    return must([&] { return cu.MemFreeHost(pointer_to(block.address)); });
  }
  const bool crossed = below(8) == 0;
  if (!world_.frees_wait || (block.kind == Kind::kAsync) != crossed) {
    CUstream stream = stream_to_free_on(lane);
    return must([&] { return cu.MemFreeAsync(block.address, stream); });
  }
  if (block.kind == Kind::kAsync) must([&] { return cu.StreamSynchronize(lane.stream); });
  must([&] { return cu.MemFree(block.address); });
}

// The lane's own, or one that is implicitly ordered behind it.
CUstream RandomProgram::stream_to_free_on(const Lane& lane) {
  if (!world_.uses_legacy_stream || !lane.blocking) return lane.stream;
  const Lane& other = lanes_[below(lanes_.size())];
  const bool ordered = other.device == lane.device && other.blocking &&
                       (other.stream == CU_STREAM_LEGACY || lane.stream == CU_STREAM_LEGACY);
  return ordered ? other.stream : lane.stream;
}

void RandomProgram::move_to_another_stream(Lane& lane) {
  Lane& target = lanes_[below(lanes_.size())];
  if (lane.blocks.empty() || target.device != lane.device || &target == &lane) return;
  must([&] { return cu.EventRecord(lane.event, lane.stream); });
  must([&] { return cu.StreamWaitEvent(target.stream, lane.event, 0); });
  target.blocks.push_back(lane.blocks.back());
  lane.blocks.pop_back();
}

void RandomProgram::move_between_threads(Lane& lane) {
  must([&] { return cu.StreamSynchronize(lane.stream); });
  const std::lock_guard lock(world_.mutex);
  std::vector<Block>& shared = world_.handed_over;
  const auto found = std::find_if(shared.begin(), shared.end(),
                                  [&](const Block& block) { return block.device == lane.device; });
  if (found != shared.end()) {
    lane.blocks.push_back(*found);
    shared.erase(found);
  } else if (!lane.blocks.empty()) {
    shared.push_back(lane.blocks.back());
    lane.blocks.pop_back();
  }
}

void RandomProgram::replace_stream(Lane& lane) {
  if (lane.blocking) return;
  while (!lane.blocks.empty()) free_one(lane);
  OK(cu.StreamDestroy(lane.stream));
  must([&] { return cu.StreamCreate(&lane.stream, CU_STREAM_NON_BLOCKING); });
}

// Other streams go on with their business meanwhile.
void RandomProgram::capture(Lane& lane) {
  if (lane.blocking) return;
  must([&] { return cu.StreamBeginCapture(lane.stream, CU_STREAM_CAPTURE_MODE_RELAXED); });
  for (Lane& other : lanes_) {
    if (&other != &lane) below(2) == 0 ? allocate(enter(other)) : free_one(enter(other));
  }
  CUgraph graph = nullptr;
  OK(cu.StreamEndCapture(enter(lane).stream, &graph));
  OK(cu.GraphDestroy(graph));
}

// A call that fails must leave things so that it can be made again.
void RandomProgram::must(const std::function<CUresult()>& call) const {
  const CUresult result = call();
  OK(result != CUDA_SUCCESS && world_.calls_may_fail ? call() : result);
}

}  // namespace gpumem::test
