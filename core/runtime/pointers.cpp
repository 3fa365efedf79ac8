#include "core/runtime/pointers.h"

#include <cstring>

#include "core/os/output.h"
#include "core/runtime/out_of_memory.h"

namespace gpumem {
namespace {

// The driver counts its own ids up from 1.
constinit std::atomic<uint64_t> next_buffer_id{uint64_t{1} << 48};

// An address that the driver knows nothing about, which is how a freed one must look.
constinit const char kStranger = 0;

struct Description {
  enum class State { kDrivers, kFreed, kLive };
  State state = State::kDrivers;
  Heap heap{};
  Address base = 0;
  size_t size = 0;
  uint64_t id = 0;
  bool no_reuse = false;
  Device* device = nullptr;
  CUcontext context = nullptr;
};
using State = Description::State;

Description describe(Address address, std::optional<bool> mark = std::nullopt) {
  Runtime& process = runtime();
  Description found;
  const auto read = [&](Block& block) {
    if (block.live && (is_forwarded(block.heap) || block.heap == Heap::kDriverPoolAsync)) return;
    if (!block.live || address - block.address >= block.requested) {
      found.state = State::kFreed;
    } else {
      if (block.stamp == 0) block.stamp = next_buffer_id++;
      // What the driver knows of a block cannot be undone; an arena block's mark is only gpumem's.
      if (mark && (*mark || is_in_arena(block.heap))) block.no_reuse = *mark;
      found = {State::kLive,
               block.heap,
               block.address,
               block.requested,
               block.stamp,
               block.no_reuse,
               &process.device_of(block)};
      if (!outlives_context(block.heap)) found.context = block.context->handle();
    }
  };
  if (process.table.visit(address, read)) return found;
  if (process.arena_holding(address) != nullptr) {
    if (!process.table.visit_containing(address, read)) found.state = State::kFreed;
    return found;
  }
  CUdeviceptr base = 0;
  if (driver.cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address) ==
      CUDA_SUCCESS) {
    process.table.visit(base, read);
  }
  return found;
}

template <typename Value>
void store(void* destination, Value value) {
  if (destination != nullptr) std::memcpy(destination, &value, sizeof(Value));  // NOLINT
}

void correct(const Description& block, CUpointer_attribute attribute, void* value) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return store(value, block.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return store(value, block.size);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return store(value, block.id);
    case CU_POINTER_ATTRIBUTE_CONTEXT: return store(value, block.context);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return store(value, block.heap == Heap::kArena ? block.device->default_pool() : nullptr);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      if (is_in_arena(block.heap)) store<unsigned>(value, block.no_reuse ? 1 : 0);
      return;
    default: return;
  }
}

void explain_missing_ipc(Heap heap) {
  static constinit std::atomic<bool> said{false};
  if ((heap != Heap::kArenaWhole && heap != Heap::kDriverPool) || said.exchange(true)) return;
  const std::string setting = heap == Heap::kArenaWhole ? "GPUMEM_USE_VMM=1" : "GPUMEM_USE_ASYNC=1";
  warn("cudaIpcGetMemHandle fails because of " + setting +
       ", whose memory cannot be shared that way. Unset it for this program.");
}

}  // namespace

CUresult get_address_range(Query query, CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  const Description block = describe(address);
  GPUMEM_TRY(query(block.state == State::kFreed ? to_address(&kStranger) : address));
  if (block.state == State::kLive) {
    store(base, block.base);
    store(size, block.size);
  }
  return CUDA_SUCCESS;
}

CUresult get_pointer_attributes(Query query, unsigned count, const CUpointer_attribute* attributes,
                                void* const* values, CUdeviceptr address) {
  if (attributes == nullptr || values == nullptr) return query(address);
  const CUpointer_attribute* end = attributes + count;
  const bool rdma = std::find(attributes, end, CU_POINTER_ATTRIBUTE_P2P_TOKENS) != end;
  if (rdma) runtime().order.skipped_waits.complete();
  const Description block = describe(address, rdma ? std::optional(true) : std::nullopt);
  GPUMEM_TRY(query(block.state == State::kFreed ? to_address(&kStranger) : address));
  for (unsigned i = 0; i < count && block.state != State::kDrivers; ++i) {
    if (block.state == State::kLive) {
      correct(block, attributes[i], values[i]);
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_HOST_POINTER) {
      store(values[i], address);
    }
  }
  return CUDA_SUCCESS;
}

// SYNC_MEMOPS, the one attribute that can be set, is how a program prepares a block for RDMA.
CUresult set_pointer_attribute(Forward forward, const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  if (value == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) return forward();
  runtime().order.skipped_waits.complete();
  const Description block = describe(address, *static_cast<const unsigned char*>(value) != 0);
  if (block.state == State::kFreed) return CUDA_ERROR_INVALID_VALUE;
  // Mapped memory refuses it, but the async memory that it stands in for does not.
  return block.state == State::kLive && block.heap == Heap::kArena ? CUDA_SUCCESS : forward();
}

CUresult export_for_ipc(Forward forward, CUipcMemHandle* /*handle*/, CUdeviceptr address) {
  runtime().order.skipped_waits.complete();
  const Description block = describe(address, true);
  if (block.state == State::kFreed) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = retry_on_any_device(forward);
  if (result != CUDA_SUCCESS && block.state == State::kLive) explain_missing_ipc(block.heap);
  return result;
}

CUresult export_for_rdma(Forward forward, CUdeviceptr address) {
  runtime().order.skipped_waits.complete();
  describe(address, true);
  return retry_on_any_device(forward);
}

CUresult retain_allocation_handle(Forward forward, CUmemGenericAllocationHandle* /*handle*/,
                                  void* pointer) {
  if (runtime().arena_holding(to_address(pointer)) != nullptr) return CUDA_ERROR_INVALID_VALUE;
  return forward();
}

CUresult refuse_if_freed(Forward forward, CUdeviceptr address) {
  return describe(address).state == State::kFreed ? CUDA_ERROR_INVALID_VALUE : forward();
}

}  // namespace gpumem
