#include "core/calls/spilled.h"

#include "core/os/output.h"

namespace gpumem {

bool SpilledCalls::is_partly_on_host(Span span) const {
  if (!may_be_on_host(span.start)) return false;
  Arena* arena = registry.arena_holding(span.start);
  return arena != nullptr ? arena->is_on_host(span) : mappings.has_spilled_within(span);
}

bool SpilledCalls::may_be_on_host(CUdeviceptr address) const {
  const Arena* arena = registry.arena_holding(address);
  return arena != nullptr ? arena->bytes_on_host() > 0 : mappings.is_mapped_beside_spilled(address);
}

bool SpilledCalls::stands_for_card(CUdeviceptr address) const {
  const auto ask = [&](CUpointer_attribute attribute) {
    uint64_t value = 0;
    driver.cuPointerGetAttribute(&value, attribute, address);
    return value;
  };
  return may_be_on_host(address) ||
         (ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == CU_MEMORYTYPE_DEVICE &&
          ask(CU_POINTER_ATTRIBUTE_IS_MANAGED) == 0);
}

// The two forms differ in a capture, between contexts, and where SYNC_MEMOPS is set.
bool SpilledCalls::must_queue(CUdeviceptr to, CUdeviceptr from) const {
  unsigned flags = 0;
  return (may_be_on_host(to) || may_be_on_host(from)) && !ordering.captures.any_open() &&
         registry.contexts().size() == 1 && !spill.is_sharing() &&
         driver.cuCtxGetFlags(&flags) == CUDA_SUCCESS && (flags & CU_CTX_SYNC_MEMOPS) == 0 &&
         stands_for_card(to) && stands_for_card(from);
}

CUresult SpilledCalls::change_graphs_copy(Forward forward) {
  static constinit std::atomic<bool> said{false};
  const CUresult result = rescue.retry(forward);
  const Context* context =
      result == CUDA_ERROR_INVALID_VALUE && spill.is_on() ? registry.current_context() : nullptr;
  if (context != nullptr && spill.of(context->device).use().peak_bytes > 0 && !said.exchange(true))
    warn(
        "the driver refused to change a copy in a graph. It does so where GPUMEM_SPILL has put the "
        "old or the new block on the host. For JAX, set "
        "XLA_FLAGS=--xla_gpu_enable_command_buffer= to run without graphs.");
  return result;
}

}  // namespace gpumem
