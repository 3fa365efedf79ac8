#include "core/calls/spilled.h"

#include "core/os/output.h"

namespace gpumem {

std::optional<int> SpilledCalls::device_of_mapping(CUdeviceptr address) const {
  if (const Arena* arena = registry.arena_holding(address))
    return arena->bytes_on_host() > 0 ? std::optional<int>(arena->account.device) : std::nullopt;
  const std::optional<MappingCalls::Spilled> spilled = mappings.spilled_at(address);
  return spilled ? std::optional(spilled->device) : std::nullopt;
}

// Not managed memory, nor another context's, nor a block whose copies are all to wait.
bool SpilledCalls::is_on_current_card(CUdeviceptr address) const {
  const Context* current = registry.current_context();
  if (current == nullptr) return false;
  if (const std::optional<int> device = device_of_mapping(address))
    return *device == current->device.properties.ordinal;
  const auto ask = [&](CUpointer_attribute attribute) {
    uint64_t value = 0;
    driver.cuPointerGetAttribute(&value, attribute, address);
    return value;
  };
  const Address context = ask(CU_POINTER_ATTRIBUTE_CONTEXT);
  return ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == CU_MEMORYTYPE_DEVICE &&
         ask(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) == current->device.device &&
         ask(CU_POINTER_ATTRIBUTE_IS_MANAGED) == 0 && ask(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) == 0 &&
         (context == 0 || context == to_address(current->handle()));
}

// In a capture the two forms get different answers.
bool SpilledCalls::must_queue(CUdeviceptr to, CUdeviceptr from) const {
  return (device_of_mapping(to) || device_of_mapping(from)) && !ordering.captures.any_open() &&
         is_on_current_card(to) && is_on_current_card(from);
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
