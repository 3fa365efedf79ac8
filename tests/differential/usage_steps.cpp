// Steps of the programs that compare how much memory is used.
#include "core/base/units.h"
#include "tests/differential/comparison.h"
#include "tests/differential/steps.h"
#include "tests/differential/world.h"

namespace gpumem::differential {
namespace {

constexpr size_t kPage = 2 * kMiB;
constexpr size_t kLargestBatch = kGiB;

// Takes all of the card but the room that this run was given. The reference is given no bound.
void crowd_card(World& w, const Operands& /*operands*/) {
  require(w.step_number() == 0 && w.step().context == "c0");
  Driver* driver = w.driver();
  if (driver == nullptr || !driver->meter || driver->room == 0) return;
  size_t free = 0;
  size_t total = 0;
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle ballast = 0;
  require(driver->MemGetInfo(&free, &total) == CUDA_SUCCESS && free >= driver->room + kPage);
  require(driver->MemCreate(&ballast, round_down(free - driver->room, kPage), &properties, 0) ==
          CUDA_SUCCESS);
}

void malloc_batch(World& w, const Operands& o) {
  const size_t count = std::stoul(o[2]);
  const size_t bytes = std::stoul(o[3]);
  require(w.is_quiet() && w.step().context == "c0" && !w.batches.contains(o[0]));
  require(count * bytes <= kLargestBatch);
  Batch& batch = w.batches[o[0]];
  batch.pinned = o[1] == "pinned";
  w.call(batch.pinned ? "cuMemAllocHost" : "cuMemAlloc", [&](Driver& driver) {
    while (batch.addresses.size() < count) {
      CUdeviceptr address = 0;
      void* pointer = nullptr;
      const CUresult result =
          batch.pinned ? driver.MemAllocHost(&pointer, bytes) : driver.MemAlloc(&address, bytes);
      if (result != CUDA_SUCCESS) return result;
      batch.addresses.push_back(batch.pinned ? reinterpret_cast<CUdeviceptr>(pointer) : address);
    }
    return CUDA_SUCCESS;
  });
}

// Frees all of a batch, or every other block, which leaves holes in the driver's pages.
void free_batch(World& w, const Operands& o) {
  require(w.is_quiet() && w.step().context == "c0" && w.batches.contains(o[0]));
  Batch& batch = w.batches[o[0]];
  const bool all = o[1] == "all";
  w.call(batch.pinned ? "cuMemFreeHost" : "cuMemFree", [&](Driver& driver) {
    CUresult result = CUDA_SUCCESS;
    size_t number = 0;
    std::erase_if(batch.addresses, [&](CUdeviceptr address) {
      if (result != CUDA_SUCCESS || (!all && number++ % 2 == 0)) return false;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      void* pointer = reinterpret_cast<void*>(address);
      result = batch.pinned ? driver.MemFreeHost(pointer) : driver.MemFree(address);
      return true;
    });
    return result;
  });
  if (all) w.batches.erase(o[0]);
}

// As a test suite does between its cases, with nothing live.
void look_for_leaks(World& w, const Operands& /*operands*/) {
  require(w.is_quiet() && w.step().context == "c0" && w.blocks.empty() && w.batches.empty());
  find_kind("sync_context")->run(w, {});
  size_t free = 0;
  size_t total = 0;
  if (!CALL(w, MemGetInfo, &free, &total)) return;
  if (w.last_free_bytes) w.note(kFreeChange, static_cast<int64_t>(free - *w.last_free_bytes));
  w.last_free_bytes = free;
  if (w.driver() == nullptr || !w.driver()->meter) return;
  const Meter::Held held = w.driver()->meter->sample();
  w.note(kCardNow, held.card);
  w.note(kPinnedNow, held.pinned);
}

}  // namespace

std::vector<StepKind> usage_steps() {
  using enum Feature;
  return {
      {"crowd", kUsage, 0, {}, crowd_card},
      {"malloc_batch", kUsage, 0, {kBatches, {"device", "pinned"}, kCounts, kSizes}, malloc_batch},
      {"free_batch", kUsage, 0, {kBatches, {"all", "half"}}, free_batch},
      {"look_for_leaks", kUsage, 0, {}, look_for_leaks},
  };
}

}  // namespace gpumem::differential
