// What surrounds an allocation from any heap: the limit, the retry and the fill.
#pragma once

#include "core/runtime/runtime.h"

namespace gpumem {

// Sizes that no pool is asked for. The driver gives them its own answer.
inline bool is_poolable(size_t bytes, const Account& account) {
  return bytes > 0 && bytes <= account.total;
}

inline bool has_pools(const Context& context) { return context.origin != Context::Origin::kGreen; }

// A capture may forbid it or a kernel has faulted, so only the driver knows whether cudaMalloc
// works.
bool driver_may_refuse();

// `attempt` allocates device memory and admits the block, and may be run several times.
CUresult allocate_on(Device& device, size_t bytes, CUdeviceptr* address, Forward attempt);

// GPUMEM_FILL, in stream order or at once. A failure shows in the program's next call.
void fill_on_stream(Address address, size_t bytes, CUstream stream);
void fill_now(Address address, size_t bytes, Context& context);
void fill_host(void* pointer, size_t bytes);

}  // namespace gpumem
