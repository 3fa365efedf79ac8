#include "tests/scenarios/footprint.h"

namespace gpumem::test {

std::string Source::name() const {
  return kind == Kind::kDevice ? "Device" : is_pinned() ? "Pinned" : "Async";
}

CUresult Source::try_take(CUdeviceptr* block, size_t bytes) const {
  if (kind == Kind::kDevice) return cu.MemAlloc(block, bytes);
  if (kind == Kind::kAsync) return cu.MemAllocAsync(block, bytes, nullptr);
  void* pointer = nullptr;
  const CUresult result = cu.MemAllocHost(&pointer, bytes);
  *block = address_of(pointer);
  return result;
}

CUdeviceptr Source::take(size_t bytes) const {
  CUdeviceptr block = 0;
  OK(try_take(&block, bytes));
  return block;
}

void Source::give(const std::vector<CUdeviceptr>& blocks) const {
  for (const CUdeviceptr block : blocks) {
    OK(kind == Kind::kDevice ? cu.MemFree(block)
       : is_pinned()         ? cu.MemFreeHost(pointer_to(block))
                             : cu.MemFreeAsync(block, nullptr));
  }
  if (kind == Kind::kAsync) OK(cu.StreamSynchronize(nullptr));
}

void Source::cycle(size_t bytes, int rounds, size_t count) const {
  std::vector<CUdeviceptr> blocks(count);
  for (int round = 0; round < rounds; ++round) {
    for (CUdeviceptr& block : blocks) block = take(bytes);
    give(blocks);
  }
}

void PrintTo(const Source& source, std::ostream* out) { *out << source.name(); }

Figures measure_both(const std::function<int64_t(Meter&)>& body) {
  const auto measure = [&](const char* pooling) {
    const Outcome outcome = scenario({pooling, "GPUSIM_MEMORY=" + std::to_string(64 * kGiB)}, [&] {
      Meter meter(cu);
      std::puts(std::to_string(body(meter)).c_str());
    });
    return std::strtoll(outcome.output.c_str(), nullptr, 10);
  };
  return {measure("GPUMEM_USE_POOL=0"), measure("GPUMEM_USE_POOL=1")};
}

void crowd_card_to(size_t room) {
  const CUmemAllocationProp properties = device_memory_properties();
  CUmemGenericAllocationHandle ballast = 0;
  OK(cu.MemCreate(&ballast, round_down(free_bytes() - room, kDriverPage), &properties, 0));
}

uint64_t driver_allocations() {
  uint64_t count = 0;
  for (const char* function : {"cuMemAlloc_v2", "cuMemHostAlloc", "cuMemCreate", "cuMemAllocAsync",
                               "cuMemAllocFromPoolAsync"})
    count += sim->calls(function);
  return count;
}

void keep_busy(CUstream stream) { on_gpu() ? fill(0, 0, 0, stream, 1500) : sim->hold(stream); }

void hand_over(CUstream from, CUstream to) {
  CUevent event = new_event();
  OK(cu.EventRecord(event, from));
  OK(cu.StreamWaitEvent(to, event, 0));
}

}  // namespace gpumem::test
