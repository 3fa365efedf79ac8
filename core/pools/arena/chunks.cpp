#include "core/pools/arena/chunks.h"

#include <algorithm>

#include "core/driver/scopes.h"

namespace gpumem {

Chunks::Chunks(Account& account, CUdevice device) : account_(account) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties_.location.id = device;
  access_.push_back({properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
}

bool Chunks::contains(Address address) const {
  for (const Span& span : reservations_) {  // NOLINT(readability-use-anyofallof)
    if (address - span.start < span.size()) return true;
  }
  return false;
}

size_t Chunks::granule() {
  if (granule_ == 0) {
    driver.cuMemGetAllocationGranularity(&granule_, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    granule_ = std::max(granule_, 2 * kMiB);
  }
  return granule_;
}

CUresult Chunks::reserve(size_t size) {
  // Addresses cost nothing, unless the process has a limit on them.
  for (size_t wanted = std::max(size, 2 * account_.total);; wanted = std::max(size, wanted / 2)) {
    const size_t usable = round_up(wanted, granule());
    CUdeviceptr start = 0;
    // The spare granule keeps ranges in two reservations from ever being neighbours.
    const CUresult result = driver.cuMemAddressReserve(&start, usable + granule(), 0, 0, 0);
    if (result == CUDA_SUCCESS) {
      reservations_.emplace_front(Span{start, start + usable});
      holes_[start] = start + usable;
    }
    if (result != CUDA_ERROR_OUT_OF_MEMORY || wanted == size) return result;
  }
}

CUresult Chunks::map(Span span) {
  const RelaxedCapture relaxed;
  const size_t step = round_up(kLargest, granule());
  const auto chunk_at = [&](Address start) {
    return Span{start, std::min(start + step, span.end)};
  };
  GPUMEM_TRY(account_.statistics.driver_allocations.time([&] {
    CUresult result = CUDA_SUCCESS;
    Address done = span.start;
    while (done < span.end && (result = map_one(chunk_at(done))) == CUDA_SUCCESS) {
      done = chunk_at(done).end;
    }
    if (result == CUDA_SUCCESS) {
      result = driver.cuMemSetAccess(span.start, span.size(), access_.data(), access_.size());
    }
    if (result != CUDA_SUCCESS && done > span.start) {
      driver.cuMemUnmap(span.start, done - span.start);
    }
    return result;
  }));
  for (Address start = span.start; start < span.end; start += step) {
    mapped_[start] = chunk_at(start).end;
  }
  const Address hole_end = holes_.extract(span.start).mapped();
  if (span.end < hole_end) holes_[span.end] = hole_end;
  bytes_ += span.size();
  account_.add_held(span.size());
  return CUDA_SUCCESS;
}

Span Chunks::chunks_within(Span span, size_t wanted, Fit fit) const {
  Span whole;
  for (auto chunk = std::make_reverse_iterator(mapped_.lower_bound(span.end));
       chunk != mapped_.rend() && chunk->first >= span.start && whole.size() < wanted; ++chunk) {
    if (chunk->second > span.end) continue;
    const Span wider{chunk->first, std::max(whole.end, chunk->second)};
    if (fit == Fit::kAtMost && wider.size() > wanted) break;
    whole = wider;
  }
  return whole;
}

CUresult Chunks::unmap(Span span) {
  const RelaxedCapture relaxed;
  GPUMEM_TRY(account_.statistics.driver_releases.time(
      [&] { return driver.cuMemUnmap(span.start, span.size()); }));
  mapped_.erase(mapped_.find(span.start), mapped_.lower_bound(span.end));
  bytes_ -= span.size();
  account_.remove_held(span.size());

  if (auto after = holes_.extract(span.end)) span.end = after.mapped();
  const auto next = holes_.lower_bound(span.start);
  if (next != holes_.begin() && std::prev(next)->second == span.start) {
    span.start = std::prev(next)->first;
  }
  holes_[span.start] = span.end;
  return CUDA_SUCCESS;
}

CUresult Chunks::set_access(const CUmemAccessDesc& access) {
  if (access.location.id == properties_.location.id) return CUDA_SUCCESS;
  for (const auto& [start, end] : mapped_) {
    GPUMEM_TRY(driver.cuMemSetAccess(start, end - start, &access, 1));
  }
  std::erase_if(access_, [&](const auto& old) { return old.location.id == access.location.id; });
  if (access.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) access_.push_back(access);
  return CUDA_SUCCESS;
}

bool Chunks::is_mapped(Span span) const {
  const auto after = holes_.lower_bound(span.end);
  return contains(span.start) && contains(span.end - 1) &&
         (after == holes_.begin() || std::prev(after)->second <= span.start);
}

void Chunks::check_invariants() const {
  size_t bytes = 0;
  for (const auto& [start, end] : mapped_) {
    CHECK(start < end && is_mapped({start, end}));
    bytes += end - start;
  }
  CHECK(bytes == bytes_);
}

CUresult Chunks::map_one(Span chunk) const {
  CUmemGenericAllocationHandle memory = 0;
  GPUMEM_TRY(driver.cuMemCreate(&memory, chunk.size(), &properties_, 0));
  const CUresult result = driver.cuMemMap(chunk.start, chunk.size(), 0, memory, 0);
  driver.cuMemRelease(memory);  // The mapping keeps it, so unmapping frees it.
  return result;
}

}  // namespace gpumem
