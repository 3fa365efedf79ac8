// How a chunk changes between the host's pages and the card's, at the same addresses.
#include "core/os/output.h"
#include "core/pools/arena/chunks.h"

namespace gpumem {

bool Chunks::is_on_host(Span span) const {
  const auto after = on_host_.lower_bound(span.end);
  return after != on_host_.begin() && mapped_.at(std::prev(after)->first) > span.start;
}

void Chunks::list_largest(std::vector<Span>& on_host, std::vector<Span>& on_card) const {
  for (const auto& [start, end] : mapped_) {
    if (end - start == kLargest)
      (on_host_.contains(start) ? on_host : on_card).push_back({start, end});
  }
}

bool Chunks::bring_one_back(CUstream stream) {
  if (on_host_.empty()) return false;
  const Span chunk{on_host_.begin()->first, mapped_.at(on_host_.begin()->first)};
  Overflow::Handle memory = 0;
  return overflow_->room_on_card(chunk.size()) >= chunk.size() &&
         driver.cuMemCreate(&memory, chunk.size(), &properties_, 0) == CUDA_SUCCESS &&
         bring_back(chunk, memory, stream);
}

bool Chunks::exchange(Span on_host, Span on_card, CUstream stream) {
  const auto is_chunk = [&](Span span) {
    const auto found = mapped_.find(span.start);
    return found != mapped_.end() && found->second == span.end;
  };
  Overflow::Handle pages = 0;
  Overflow::Handle memory = 0;
  if (!is_chunk(on_host) || !is_chunk(on_card) || !is_on_host(on_host) || is_on_host(on_card) ||
      overflow_->take(on_card.size(), pages) != CUDA_SUCCESS)
    return false;
  const bool is_held =
      driver.cuMemRetainAllocationHandle(&memory, to_pointer(on_card.start)) == CUDA_SUCCESS;
  if (!is_held || !replace(on_card, memory, pages, stream)) {
    if (is_held) driver.cuMemRelease(memory);
    overflow_->give_back(on_card.size(), pages);
    return false;
  }
  on_host_[on_card.start] = pages;
  bytes_on_host_ += on_card.size();
  return bring_back(on_host, memory, stream);
}

// Releases `memory`, which is the card's, whether or not the chunk now has it.
bool Chunks::bring_back(Span chunk, Overflow::Handle memory, CUstream stream) {
  const bool is_moved = replace(chunk, on_host_.at(chunk.start), memory, stream);
  driver.cuMemRelease(memory);
  if (is_moved) give_back_pages(chunk.start);
  return is_moved;
}

void Chunks::give_back_pages(Address start) {
  const size_t bytes = mapped_.at(start) - start;
  overflow_->give_back(bytes, on_host_.extract(start).mapped());
  bytes_on_host_ -= bytes;
}

// Copies the chunk into `fresh`, and maps that in its place. On failure it has `old` again.
bool Chunks::replace(Span chunk, Overflow::Handle old, Overflow::Handle fresh, CUstream stream) {
  CUdeviceptr staging = 0;
  if (driver.cuMemAddressReserve(&staging, chunk.size(), 0, 0, 0) != CUDA_SUCCESS) return false;
  bool is_copied = false;
  if (show({staging, staging + chunk.size()}, fresh) == CUDA_SUCCESS) {
    is_copied =
        driver.cuMemcpyDtoDAsync(staging, chunk.start, chunk.size(), stream) == CUDA_SUCCESS &&
        driver.cuStreamSynchronize(stream) == CUDA_SUCCESS;
    driver.cuMemUnmap(staging, chunk.size());
  }
  driver.cuMemAddressFree(staging, chunk.size());
  if (!is_copied || driver.cuMemUnmap(chunk.start, chunk.size()) != CUDA_SUCCESS) return false;
  if (show(chunk, fresh) == CUDA_SUCCESS) return true;
  // The unmapping has made room for this. Only a context that has faulted should refuse it.
  if (show(chunk, old) != CUDA_SUCCESS)
    warn("the driver refused to map a block that GPUMEM_SPILL was moving. Its next use will fail.");
  return false;
}

CUresult Chunks::show(Span span, Overflow::Handle memory) {
  GPUMEM_TRY(driver.cuMemMap(span.start, span.size(), 0, memory, 0));
  const CUresult result =
      driver.cuMemSetAccess(span.start, span.size(), access_.data(), access_.size());
  if (result != CUDA_SUCCESS) driver.cuMemUnmap(span.start, span.size());
  return result;
}

}  // namespace gpumem
