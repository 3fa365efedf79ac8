// Addresses of device or host memory, as numbers.
#pragma once

#include <cstddef>

namespace gpumem {

using Address = unsigned long long;  // CUdeviceptr.

// Addresses differ only in their middle bits, and hash maps use the low ones.
struct AddressHash {
  size_t operator()(Address address) const {
    const auto product = static_cast<__uint128_t>(address) * 0x9E3779B97F4A7C15U;
    return static_cast<size_t>(product >> 64) ^ static_cast<size_t>(product >> 24);
  }
};

}  // namespace gpumem
