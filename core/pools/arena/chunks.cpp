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
  // Ranges in two reservations never coalesce, so each is generous. But one small block can hold a
  // whole reservation, so under `ulimit -v` all but a little is left to the driver's own pool.
  size_t generous = std::max({4 * size, reserved_, account_.total / 64});
  is_short_of_addresses_ = is_short_of_addresses_ || account_.is_short_of_addresses();
  if (is_short_of_addresses_) {
    if (account_.bounds.like_plain && reserved_ + size > kMostUnderLimit) return kRefused;
    generous = 2 * kLargest;
  }
  for (size_t wanted = std::max(size, std::min(generous, account_.total));; wanted = size) {
    const size_t usable = round_up(wanted, granule());
    CUdeviceptr start = 0;
    // The spare granule keeps ranges in two reservations from ever being neighbours.
    const CUresult result = driver.cuMemAddressReserve(&start, usable + granule(), 0, 0, 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && wanted > size) continue;
    GPUMEM_TRY(result == CUDA_ERROR_OUT_OF_MEMORY ? kRefused : result);
    reservations_.emplace_front(Span{start, start + usable});
    holes_[start] = start + usable;
    reserved_ += usable;
    return CUDA_SUCCESS;
  }
}

CUresult Chunks::map(Span span, Overflow* overflow) {
  size_t room = overflow != nullptr ? overflow->room_on_card(span.size()) : SIZE_MAX;
  if (overflow != nullptr) overflow_ = overflow;
  const Duration timed_before = timed_on_this_thread;
  const auto create = [&](Address start, Address& end, CUmemGenericAllocationHandle& memory) {
    end = std::min<Address>(start + round_up(kLargest, granule()), span.end);
    if (room >= granule()) {
      const size_t bytes = std::min<size_t>(end - start, round_down(room, granule()));
      const CUresult result = driver.cuMemCreate(&memory, bytes, &properties_, 0);
      room = result == CUDA_SUCCESS ? room - bytes : 0;
      if (result == CUDA_SUCCESS) end = start + bytes;
      if (result != CUDA_ERROR_OUT_OF_MEMORY || overflow == nullptr) return result;
    }
    GPUMEM_TRY(overflow->take(end - start, memory));
    on_host_[start] = memory;
    bytes_on_host_ += end - start;
    return CUDA_SUCCESS;
  };
  GPUMEM_TRY(map(span, create));
  const Duration spent = timed_on_this_thread - timed_before;
  if (quickest_growth_.count() == 0 || spent < quickest_growth_) quickest_growth_ = spent;
  bytes_ += span.size();
  account_.add_held(span.size());
  return CUDA_SUCCESS;
}

CUresult Chunks::move(Span span, Address to) {
  if (is_on_host(span)) return kRefused;
  GPUMEM_TRY(map({to, to + span.size()},
                 [&](Address start, Address& end, CUmemGenericAllocationHandle& memory) {
                   const Address old = start - to + span.start;
                   end = start + (mapped_.at(old) - old);
                   return driver.cuMemRetainAllocationHandle(&memory, to_pointer(old));
                 }));
  forget_chunks(span);
  return CUDA_SUCCESS;
}

CUresult Chunks::map(Span span, MemoryFor memory_for) {
  const RelaxedCapture relaxed;
  Address done = span.start;
  const CUresult result = account_.statistics.driver_allocations.time([&] {
    while (done < span.end) {
      Address end = 0;
      CUmemGenericAllocationHandle memory = 0;
      GPUMEM_TRY(memory_for(done, end, memory));
      const CUresult mapped = driver.cuMemMap(done, end - done, 0, memory, 0);
      // A mapping keeps it, so unmapping the last one frees it.
      if (!on_host_.contains(done)) driver.cuMemRelease(memory);
      mapped_[done] = end;
      GPUMEM_TRY(mapped);
      done = end;
    }
    return driver.cuMemSetAccess(span.start, span.size(), access_.data(), access_.size());
  });
  if (result != CUDA_SUCCESS) {
    if (done > span.start) driver.cuMemUnmap(span.start, done - span.start);
    forget_chunks(span);
    return result;
  }
  const Address hole_end = holes_.extract(span.start).mapped();
  if (span.end < hole_end) holes_[span.end] = hole_end;
  return CUDA_SUCCESS;
}

void Chunks::forget_chunks(Span span) {
  for (auto chunk = on_host_.lower_bound(span.start);
       chunk != on_host_.end() && chunk->first < span.end;)
    give_back_pages((chunk++)->first);
  mapped_.erase(mapped_.lower_bound(span.start), mapped_.lower_bound(span.end));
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
  GPUMEM_TRY(vacate(span));
  forget_chunks(span);
  bytes_ -= span.size();
  account_.remove_held(span.size());
  return CUDA_SUCCESS;
}

CUresult Chunks::vacate(Span span) {
  const RelaxedCapture relaxed;
  GPUMEM_TRY(account_.statistics.driver_releases.time(
      [&] { return driver.cuMemUnmap(span.start, span.size()); }));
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
  size_t on_host = 0;
  for (const auto& [start, pages] : on_host_) on_host += mapped_.at(start) - start;
  CHECK(on_host == bytes_on_host_);
}

}  // namespace gpumem
