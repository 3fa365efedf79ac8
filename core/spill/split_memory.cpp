#include "core/spill/split_memory.h"

#include "core/pools/arena/chunks.h"
#include "core/pools/size_classes.h"

namespace gpumem {

SplitMemory::~SplitMemory() {
  for (const Part& part : parts_)
    part.on_host ? overflow_.give_back(part.bytes, part.handle)
                 : void(driver.cuMemRelease(part.handle));
}

CUresult SplitMemory::make(size_t bytes) {
  // As an arena's chunks, so that each can reuse the other's pages.
  constexpr size_t kLargestOnHost = Chunks::kLargest;
  if (bytes == 0 || bytes % kDriverPage != 0) return CUDA_ERROR_INVALID_VALUE;
  parts_.reserve(bytes / kLargestOnHost + 2);
  Part part{0, std::min(bytes, round_down(overflow_.room_on_card(bytes), kDriverPage)), false};
  if (part.bytes > 0 &&
      driver.cuMemCreate(&part.handle, part.bytes, &properties, 0) == CUDA_SUCCESS)
    bytes_ += parts_.emplace_back(part).bytes;
  if (bytes_ == 0) GPUMEM_TRY(check_properties());
  while (bytes_ < bytes) {
    part = {0, std::min(bytes - bytes_, kLargestOnHost), true};
    GPUMEM_TRY(overflow_.take(part.bytes, part.handle));
    bytes_ += parts_.emplace_back(part).bytes;
  }
  return CUDA_SUCCESS;
}

// Libraries learn what the device supports from the driver's refusals.
CUresult SplitMemory::check_properties() const {
  Overflow::Handle page = 0;
  const CUresult result = driver.cuMemCreate(&page, kDriverPage, &properties, 0);
  if (result == CUDA_SUCCESS) driver.cuMemRelease(page);
  return result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : result;
}

CUresult SplitMemory::map(CUdeviceptr address, size_t bytes, size_t offset) const {
  if (offset != 0 || bytes != bytes_) return CUDA_ERROR_NOT_SUPPORTED;
  size_t done = 0;
  for (const Part& part : parts_) {
    const CUresult result = driver.cuMemMap(address + done, part.bytes, 0, part.handle, 0);
    if (result != CUDA_SUCCESS && done > 0) driver.cuMemUnmap(address, done);
    GPUMEM_TRY(result);
    done += part.bytes;
  }
  return CUDA_SUCCESS;
}

}  // namespace gpumem
