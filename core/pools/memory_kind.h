// The kinds of memory that a program can allocate.
#pragma once

#include "core/base/address.h"
#include "core/driver/driver.h"

namespace gpumem {

struct MemoryKind {
  bool on_host;  // It is counted apart from the devices, and cudaFreeHost frees it.
  bool limited;  // It counts towards GPUMEM_LIMIT.
  bool filled;   // GPUMEM_FILL applies to it.

  // One allocation by the driver, in the current context, and its free, which waits for that
  // context. Null for a kind that no pool caches.
  CUresult (*allocate)(Address* address, size_t bytes, unsigned flags) = nullptr;
  CUresult (*release)(Address address) = nullptr;
};

inline constexpr MemoryKind kDeviceMemory{
    .on_host = false,
    .limited = true,
    .filled = true,
    .allocate = [](Address* address, size_t bytes,
                   unsigned /*flags*/) { return driver.cuMemAlloc(address, bytes); },
    .release = [](Address address) { return driver.cuMemFree(address); }};

inline constexpr MemoryKind kPinnedMemory{
    .on_host = true,
    .limited = false,
    .filled = true,
    .allocate =
        [](Address* address, size_t bytes, unsigned flags) {
          return driver.cuMemHostAlloc(reinterpret_cast<void**>(address), bytes, flags);
        },
    .release = [](Address address) { return driver.cuMemFreeHost(to_pointer(address)); }};

inline constexpr MemoryKind kManagedMemory{.on_host = false, .limited = false, .filled = false};

}  // namespace gpumem
