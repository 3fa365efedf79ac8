// An arena's address space, and the chunks of device memory that are mapped into it.
#pragma once

#include <map>
#include <vector>

#include "core/base/stable_list.h"
#include "core/blocks/free_ranges.h"
#include "core/order/timeline.h"
#include "core/pools/account.h"
#include "core/pools/overflow.h"

namespace gpumem {

// Invariant: chunks and holes do not overlap, and bytes_ is the sum of the chunks.
// Only contains() and the counts of bytes are thread-safe; the arena's lock guards the rest.
class Chunks {
 public:
  // A chunk goes back only whole, so this is the most that one small block can pin.
  static constexpr size_t kLargest = 32 * kMiB;

  Chunks(Account& account, CUdevice device);

  bool contains(Address address) const;
  size_t bytes() const { return bytes_; }
  size_t bytes_on_host() const { return bytes_on_host_; }
  size_t granule();
  Duration quickest_growth() const { return quickest_growth_; }

  // Start and end of each stretch of reserved addresses where nothing is mapped.
  const std::map<Address, Address>& holes() const { return holes_; }

  // Adds a hole of at least `size`. kRefused if the process cannot spare the addresses.
  CUresult reserve(size_t size);

  // Maps the front of a hole, from `overflow` where the card has no room. On failure nothing has
  // changed.
  CUresult map(Span span, Overflow* overflow = nullptr);

  // These two move contents and keep addresses, so nothing may be using the chunks. The first takes
  // one from the host to the card, and gives false if there is none, or no room for it. The second
  // makes two of one size change places.
  bool bring_one_back(CUstream stream);
  bool exchange(Span on_host, Span on_card, CUstream stream);

  bool is_on_host(Span span) const;  // Any of it.
  void list_largest(std::vector<Span>& on_host, std::vector<Span>& on_card) const;

  // The whole chunks at the end of `span` that come nearest to `wanted` bytes.
  enum class Fit { kAtLeast, kAtMost };
  Span chunks_within(Span span, size_t wanted = SIZE_MAX, Fit fit = Fit::kAtLeast) const;

  // Unmaps whole chunks that no work uses any more. On failure nothing has changed.
  CUresult unmap(Span span);

  // Maps these whole chunks at the front of a hole too. Work may go on using the old addresses,
  // which are neither chunks nor a hole until vacate(). On failure nothing has changed.
  CUresult move(Span span, Address to);
  CUresult vacate(Span span);

  // Sets what another device may do with all chunks, now and later.
  CUresult set_access(const CUmemAccessDesc& access);
  void close_to_other_devices() { access_.resize(1); }  // While there is no chunk.

  bool is_mapped(Span span) const;
  void check_invariants() const;

 private:
  static constexpr size_t kMostUnderLimit = 128 * kMiB;

  // `memory_for` gives a handle for the chunk that is to begin there, and says where it ends.
  using MemoryFor =
      FunctionRef<CUresult(Address start, Address& end, CUmemGenericAllocationHandle& memory)>;
  CUresult map(Span span, MemoryFor memory_for);
  void forget_chunks(Span span);

  // In chunks_on_host.cpp.
  bool bring_back(Span chunk, Overflow::Handle memory, CUstream stream);
  void give_back_pages(Address start);
  bool replace(Span chunk, Overflow::Handle old, Overflow::Handle fresh, CUstream stream);
  CUresult show(Span span, Overflow::Handle memory);

  Account& account_;
  CUmemAllocationProp properties_{};
  std::vector<CUmemAccessDesc> access_;
  size_t granule_ = 0;
  StableList<Span> reservations_;
  size_t reserved_ = 0;
  bool is_short_of_addresses_ = false;  // Finding that out is too slow for each refused call.
  std::map<Address, Address> holes_;
  std::map<Address, Address> mapped_;
  Overflow* overflow_ = nullptr;
  std::map<Address, Overflow::Handle> on_host_;  // Some of those.
  Duration quickest_growth_{};
  Relaxed<size_t> bytes_;
  Relaxed<size_t> bytes_on_host_;
};

}  // namespace gpumem
