#include "core/calls/pointers.h"

#include <algorithm>
#include <cstring>

#include "core/os/output.h"

namespace gpumem {
namespace {

// The driver counts its own ids up from 1.
constexpr uint64_t kFirstBufferId = uint64_t{1} << 48;
constinit std::atomic<uint32_t> buffer_ids{0};

struct Description {
  enum class State { kDrivers, kFreed, kLive };
  State state = State::kDrivers;
  Pool* pool = nullptr;
  Address base = 0;
  size_t size = 0;
  uint64_t id = 0;
  bool syncs_memops = false;

  bool is(const MemoryKind& kind) const {
    return state == State::kLive && &pool->traits.kind == &kind;
  }
  bool is_mapped() const { return pool->traits.backing == Pool::Backing::kMapping; }
};
using State = Description::State;

// What the program is about to do to the block, if it is live.
enum class Use { kQuery, kChange, kSetSyncMemops, kClearSyncMemops };

Description describe(Registry& registry, Address address, Use use = Use::kQuery) {
  Description found;
  const auto read = [&](Block& block) {
    if (block.is_live() && !pool_of(block).answers_for_pointers()) return;
    if (!block.is_live() || address - block.address >= block.requested) {
      found.state = State::kFreed;
      return;
    }
    while (block.id == 0) block.id = ++buffer_ids;
    found = {State::kLive, &pool_of(block), block.address, block.requested,
             kFirstBufferId + block.id};
    Block::Marks marks = block.marks;
    if (use == Use::kSetSyncMemops || use == Use::kClearSyncMemops)
      marks.syncs_memops = use == Use::kSetSyncMemops && found.pool->is_stream_heap();
    // Only managed memory begins with SYNC_MEMOPS set.
    if (use != Use::kQuery && (use != Use::kClearSyncMemops || found.is(kManagedMemory)))
      marks.changed = true;
    if (use != Use::kQuery) block.marks = marks;
    found.syncs_memops = marks.syncs_memops;
  };
  if (registry.table.visit(address, read)) return found;
  const bool in_arena = registry.arena_holding(address) != nullptr;
  if (!registry.table.visit_containing(address, in_arena, read) && in_arena)
    found.state = State::kFreed;
  return found;
}

template <typename Value>
void store(void* destination, Value value) {
  if (destination != nullptr) std::memcpy(destination, &value, sizeof(Value));  // NOLINT
}

CUmemoryPool pool_handle_of(Pool& heap) {
  Device& device = context_of(heap)->device;
  return &heap.store() == &device.arena ? device.default_pool()
                                        : heap.traits.stands_for->handle.load();
}

void correct(const Description& block, CUpointer_attribute attribute, void* value) {
  const bool async = block.pool->traits.stream_ordered;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return store(value, block.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return store(value, block.size);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return store(value, block.id);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return store(value, async ? nullptr : block.pool->context->handle());
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return store(value, async ? pool_handle_of(*block.pool) : nullptr);
    // The driver takes a spilled block for the host's.
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (block.is_mapped()) store<unsigned>(value, CU_MEMORYTYPE_DEVICE);
      return;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      if (block.is_mapped()) store(value, static_cast<int>(block.pool->account.device));
      return;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      if (block.is_mapped()) store<unsigned>(value, block.syncs_memops ? 1 : 0);
      return;
    default: return;
  }
}

// Another device would go on using the host pages after the block has moved back.
bool refuses_rdma(Registry& registry, const Description& block) {
  static constinit std::atomic<bool> said{false};
  const bool may_have =
      block.state == State::kLive && block.is_mapped() && block.pool->account.spilled > 0;
  if (!may_have ||
      !registry.arena_holding(block.base)->is_on_host({block.base, block.base + block.size}))
    return false;
  if (!said.exchange(true))
    warn("a block cannot be exported for RDMA, because GPUMEM_SPILL has put it in host memory.");
  return true;
}

void explain_missing_ipc(const Description& block, bool was_spilled) {
  static constinit std::atomic<bool> said{false};
  if (block.pool->traits.stream_ordered ||
      block.pool->traits.backing == Pool::Backing::kAllocation || said.exchange(true))
    return;
  if (was_spilled)
    return warn(
        "cudaIpcGetMemHandle fails on a block that did not fit on the card, and that GPUMEM_SPILL "
        "has served, or that PyTorch took after it had run out.");
  const std::string setting = block.is_mapped() ? "GPUMEM_USE_VMM=1" : "GPUMEM_USE_ASYNC=1";
  warn("cudaIpcGetMemHandle fails because of " + setting +
       ", whose memory cannot be shared that way. Unset it for this program.");
}

}  // namespace

CUresult PointerCalls::get_range(Query query, CUdeviceptr* base, size_t* size,
                                 CUdeviceptr address) {
  const Description block = describe(registry, address);
  GPUMEM_TRY(query(block.state == State::kFreed ? unknown_address() : address));
  if (block.state == State::kLive) {
    store(base, block.base);
    store(size, block.size);
  }
  return CUDA_SUCCESS;
}

CUresult PointerCalls::get_attributes(Query query, unsigned count,
                                      const CUpointer_attribute* attributes, void* const* values,
                                      CUdeviceptr address) {
  if (attributes == nullptr || values == nullptr) return query(address);
  const CUpointer_attribute* end = attributes + count;
  const bool rdma = std::find(attributes, end, CU_POINTER_ATTRIBUTE_P2P_TOKENS) != end;
  if (rdma) begin_export();
  const Description block = describe(registry, address, rdma ? Use::kChange : Use::kQuery);
  if (rdma && refuses_rdma(registry, block)) return CUDA_ERROR_NOT_SUPPORTED;
  GPUMEM_TRY(query(block.state == State::kFreed ? unknown_address() : address));
  // The driver sets SYNC_MEMOPS on a block whose tokens it has given.
  if (rdma && describe(registry, address, Use::kSetSyncMemops).syncs_memops)
    has_set_sync_memops = true;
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
CUresult PointerCalls::set_attribute(Forward forward, const void* value,
                                     CUpointer_attribute attribute, CUdeviceptr address) {
  if (value == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) return forward();
  begin_export();
  const bool is_set = *static_cast<const unsigned char*>(value) != 0;
  const Description block =
      describe(registry, address, is_set ? Use::kSetSyncMemops : Use::kClearSyncMemops);
  if (block.state == State::kFreed) return CUDA_ERROR_INVALID_VALUE;
  // Mapped memory refuses it, but the async memory that it stands in for does not.
  if (block.state != State::kLive || !block.pool->is_stream_heap()) return forward();
  has_set_sync_memops = true;
  return CUDA_SUCCESS;
}

CUresult PointerCalls::finish_blocking_call(CUstream stream,
                                            std::initializer_list<CUdeviceptr> addresses) {
  const auto syncs = [&](CUdeviceptr address) { return describe(registry, address).syncs_memops; };
  if (!has_set_sync_memops || std::none_of(addresses.begin(), addresses.end(), syncs) ||
      registry.current_context() == nullptr || is_capturing(stream))
    return CUDA_SUCCESS;
  const RelaxedCapture relaxed;
  return driver.cuStreamSynchronize(stream);
}

CUresult PointerCalls::export_for_ipc(Forward forward, CUipcMemHandle* /*handle*/,
                                      CUdeviceptr address) {
  begin_export();
  const Description block = describe(registry, address, Use::kChange);
  if (block.state == State::kFreed) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = rescue.retry(forward);
  if (result != CUDA_SUCCESS && block.state == State::kLive)
    explain_missing_ipc(block, settings.spill > 0 && !settings.use_vmm);
  return result;
}

CUresult PointerCalls::export_for_rdma(Forward forward, void* /*handle*/, CUdeviceptr address) {
  begin_export();
  if (refuses_rdma(registry, describe(registry, address, Use::kChange)))
    return CUDA_ERROR_NOT_SUPPORTED;
  return rescue.retry(forward);
}

CUresult PointerCalls::ask_about_pinned(Query query, CUdeviceptr address) {
  // The driver would answer for the mapping that an arena's block is in.
  const bool refused = registry.arena_holding(address) != nullptr ||
                       describe(registry, address).state == State::kFreed;
  return query(refused ? unknown_address() : address);
}

CUresult PointerCalls::get_pinned_flags(Query query, unsigned* flags, CUdeviceptr address) {
  GPUMEM_TRY(ask_about_pinned(query, address));
  const Description block = describe(registry, address);
  if (block.is(kPinnedMemory) && block.size > kLargestPacked)  // It may have been registered.
    *flags &= ~CU_MEMHOSTALLOC_PORTABLE | block.pool->traits.flags;
  return CUDA_SUCCESS;
}

CUresult PointerCalls::register_host_memory(Forward forward, void* pointer) {
  ordering.skipped_waits.complete();
  const CUresult result = rescue.retry(forward, &registry.pinned);
  const bool is_gpumems = result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED &&
                          describe(registry, to_address(pointer)).state != State::kDrivers;
  return is_gpumems ? CUDA_ERROR_INVALID_VALUE : result;
}

CUresult PointerCalls::unregister_host_memory(Forward forward, void* pointer) {
  ordering.skipped_waits.complete();
  const Description block = describe(registry, to_address(pointer));
  if (block.state == State::kFreed)
    return driver.cuMemHostUnregister(to_pointer(unknown_address()));
  if (!block.is(kPinnedMemory) || block.base != to_address(pointer)) return rescue.retry(forward);
  return kPinnedMemory.release(unknown_address());  // It is refused in the same way.
}

CUresult PointerCalls::change_managed_batch(Forward forward, const CUdeviceptr* addresses,
                                            const size_t* /*sizes*/, size_t count) {
  for (size_t i = 0; addresses != nullptr && i < count; ++i) {
    const Description block = describe(registry, addresses[i]);
    if (!block.is(kManagedMemory)) continue;
    describe(registry, addresses[i], Use::kChange);
    context_of(*block.pool)->managed_cache.note_change(block.size);
  }
  return rescue.retry(forward);
}

// The driver wants the whole allocation's length, or 0 for that, and gpumem's may be larger.
CUresult PointerCalls::attach_managed(FunctionRef<CUresult(size_t)> attach, CUdeviceptr address,
                                      size_t length) {
  if (const Description block = describe(registry, address); block.is(kManagedMemory))
    length = length == 0 || length == block.size ? 0 : length | 1;  // No allocation's is odd.
  return change_managed([&] { return attach(length); }, address);
}

}  // namespace gpumem
