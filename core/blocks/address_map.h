// A flat hash map from addresses to blocks.
#pragma once

#include <tsl/robin_map.h>

#include "core/blocks/block.h"

namespace gpumem {

using AddressMap = tsl::robin_map<Address, Block*, AddressHash>;

inline Block* find_in(const AddressMap& map, Address key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : found->second;
}

}  // namespace gpumem
