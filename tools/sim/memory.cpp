// Whole allocations, and questions about pointers.
#include <cstring>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

using Kind = Allocation::Kind;

constexpr size_t kHostMemory = size_t{1} << 36;

}  // namespace

CUresult allocate(CUdeviceptr* address, size_t bytes, Kind kind, unsigned flags) {
  if (address != nullptr) *address = 0;
  CUcontext context = current_context();
  SIM_TRY(check(context));
  SIM_TRY(refuse_if_unsafe_in_capture());
  SIM_REQUIRE(address != nullptr && flags < 8);
  if (bytes == 0) return kind == Kind::kPinned ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  context = context->root();  // Unconfirmed: a green context owns no memory.
  if (bytes > (kind == Kind::kDevice ? machine().memory : kHostMemory))
    return CUDA_ERROR_OUT_OF_MEMORY;
  Allocation block{kind, bytes, 0, context->device, context, nullptr, flags, machine().next_id++};
  block.sync_memops = kind == Kind::kManaged;
  const CUdeviceptr start = place_block(block);
  if (start == 0) {
    drop_unused_stream_pages(context);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  // Unconfirmed: a request that cannot fit is not held up.
  if (kind == Kind::kDevice) wait_for_frees_in(context);
  machine().allocations[start] = block;
  *address = start;
  return CUDA_SUCCESS;
}

// A fault in the current context comes before any complaint about the pointer.
CUresult begin_free() {
  if (current_context() != nullptr) SIM_TRY(current_context()->sticky);
  return refuse_if_unsafe_in_capture();
}

// Waits for the block's own context, and meanwhile holds up launches there. It does not wait for
// another context on the same card, current or not.
// Unconfirmed: it waits for other cards' contexts that can reach the block, which for pinned and
// managed memory is all of them, and neither flushes their text nor returns their faults.
CUresult wait_and_free(CUdeviceptr address) {
  Machine& m = machine();
  const Allocation allocation = m.allocations.at(address);
  CUcontext context = allocation.context;
  SIM_REQUIRE(context != nullptr);  // A module's variable.
  SIM_TRY(context->sticky);
  Clock users = context->all;
  for (CUcontext other : m.living_contexts()) {
    if (other->device != context->device && can_reach(other, allocation)) merge(users, other->all);
  }
  ++context->frees_waiting;
  const CUresult fault = wait_for(users, context);
  --context->frees_waiting;
  m.changed.notify_all();
  SIM_TRY(fault);
  const auto* found = allocation_at(address);  // Another thread may have freed it meanwhile.
  SIM_REQUIRE(found != nullptr && found->second.id == allocation.id);
  release_allocation(address);
  return CUDA_SUCCESS;
}

namespace {

template <typename Value>
CUresult store(void* destination, Value value) {
  std::memcpy(destination, &value, sizeof(Value));  // NOLINT(bugprone-sizeof-expression)
  return CUDA_SUCCESS;
}

CUresult describe(void* value, CUpointer_attribute attribute, CUdeviceptr base,
                  const Allocation& found) {
  const bool known = base != 0;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return store(value, found.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (!known) return store(value, 0U);
      return store(value, found.kind == Kind::kPinned || found.kind == Kind::kRegistered ||
                                  found.device == kHost
                              ? CU_MEMORYTYPE_HOST
                              : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: return store(value, found.sync_memops ? 1U : 0U);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return store(value, found.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return store(value, found.kind == Kind::kManaged ? 1U : 0U);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return store(value, known ? found.device : -2);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return store(value, base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return store(value, found.bytes);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return store(value, found.pool);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace

std::pair<const CUdeviceptr, Allocation>* allocation_at(CUdeviceptr address) {
  auto after = machine().allocations.upper_bound(address);
  if (after == machine().allocations.begin()) return nullptr;
  --after;
  return address - after->first < after->second.bytes ? &*after : nullptr;
}

// Unconfirmed: all that concerns another card.
bool can_reach(CUcontext context, const Allocation& memory) {
  switch (memory.kind) {
    case Kind::kArray:
    case Kind::kDevice:
      return memory.device == context->device || context->root()->reaches.contains(memory.context);
    case Kind::kPool:
      return memory.device == context->device || memory.pool->readers.contains(context->device);
    case Kind::kMapped: return memory.readers.contains(context->device);
    default: return true;
  }
}

void require_reachable(CUstream stream, CUdeviceptr address, size_t bytes) {
  for (CUdeviceptr next = address; !stream->capture && next < address + bytes;) {
    const auto* found = allocation_at(next);
    if (found == nullptr) violation("work uses memory that is not allocated");
    if (!can_reach(stream->context, found->second))
      violation("work uses memory that it cannot reach");
    next = found->first + found->second.bytes;
  }
}

void release_lingering(const std::function<bool(CUstream)>& was_waited_for) {
  std::erase_if(machine().lingering, [&](const Lingering& block) {
    if (!was_waited_for(block.stream) || !covers({}, block.freed)) return false;
    remove_block(block.address, block.allocation);
    return true;
  });
}

void release_allocation(CUdeviceptr address) {
  remove_block(address, machine().allocations.extract(address).mapped());
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  SIM_ENTER();
  return allocate(address, bytes, Kind::kDevice);
}

CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                         unsigned element_size) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  SIM_REQUIRE(element_size == 4 || element_size == 8 || element_size == 16);
  *pitch = round_up(width, 512);
  size_t bytes = 0;
  if (__builtin_mul_overflow(*pitch, height, &bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  return allocate(address, bytes, Kind::kDevice);
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  SIM_ENTER();
  CUdeviceptr address = 0;
  const CUresult result = allocate(&address, bytes, Kind::kPinned, flags);
  *pointer = to_pointer(address);
  return result;
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemFree(CUdeviceptr address) {
  SIM_ENTER();
  SIM_TRY(begin_free());
  if (address == 0) return CUDA_SUCCESS;
  const auto* found = allocation_at(address);
  if (found != nullptr && found->second.kind == Kind::kMapped) violation("mapped memory is freed");
  SIM_REQUIRE(found != nullptr && found->first == address && found->second.kind != Kind::kPinned &&
              found->second.kind != Kind::kRegistered && found->second.kind != Kind::kArray);
  if (found->second.kind != Kind::kPool) return wait_and_free(address);
  CUmemoryPool pool = found->second.pool;
  // This does not wait, but it flushes what has been printed.
  // Unconfirmed: with no context current, the primary one stands in.
  CUcontext context = current_context();
  if (context == nullptr) context = &machine().devices[pool->device].primary;
  SIM_TRY(context->sticky);
  flush_printed(context);
  free_to_pool(address, {});
  pool->idle.back().observed = true;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* pointer) {
  SIM_ENTER();
  SIM_TRY(begin_free());
  if (pointer == nullptr) return CUDA_SUCCESS;
  const auto found = machine().allocations.find(reinterpret_cast<CUdeviceptr>(pointer));
  SIM_REQUIRE(found != machine().allocations.end() && found->second.kind == Kind::kPinned);
  return wait_and_free(found->first);
}

CUresult cuMemHostRegister(void* pointer, size_t bytes, unsigned flags) {
  SIM_ENTER();
  CUcontext context = current_context();
  SIM_TRY(check(context));
  SIM_TRY(refuse_if_unsafe_in_capture());
  SIM_REQUIRE(pointer != nullptr && bytes > 0);
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  if (const auto* found = allocation_at(address)) {
    SIM_REQUIRE(found->second.kind == Kind::kRegistered);
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  }
  if (!take_memory(kHost, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  machine().allocations[address] = {Kind::kRegistered,
                                    bytes,
                                    bytes,
                                    context->device,
                                    context->root(),
                                    nullptr,
                                    flags & CU_MEMHOSTREGISTER_PORTABLE,
                                    machine().next_id++};
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void* pointer) {
  SIM_ENTER();
  SIM_TRY(begin_free());
  const auto* found = allocation_at(reinterpret_cast<CUdeviceptr>(pointer));
  if (found == nullptr) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  SIM_REQUIRE(found->second.kind == Kind::kRegistered && to_pointer(found->first) == pointer);
  return wait_and_free(found->first);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  SIM_ENTER();
  SIM_TRY(check(current_context()));
  *total = machine().memory;
  *free = *total - machine().cards->memory[current_context()->device].used;
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetFlags(unsigned* flags, void* pointer) {
  SIM_ENTER_INFALLIBLE();
  const auto* found = allocation_at(reinterpret_cast<CUdeviceptr>(pointer));
  if (current_context() != nullptr) SIM_TRY(current_context()->sticky);
  // It answers for managed and mapped memory too.
  SIM_REQUIRE(found != nullptr && found->second.kind != Kind::kDevice &&
              found->second.kind != Kind::kPool);
  // For a small block, the real driver adds the portable flag of the first block in the page.
  *flags = (found->second.flags & CU_MEMHOSTALLOC_WRITECOMBINED) | CU_MEMHOSTALLOC_DEVICEMAP;
  if (found->second.kind != Kind::kManaged && found->second.footprint >= kPage)
    *flags |= found->second.flags & CU_MEMHOSTALLOC_PORTABLE;
  if (found->second.kind == Kind::kMapped) *flags |= CU_MEMHOSTALLOC_PORTABLE;
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  SIM_ENTER_INFALLIBLE();
  if (current_context() != nullptr) SIM_TRY(current_context()->sticky);
  const auto* found = allocation_at(address);
  if (found == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = found->first;
  if (size != nullptr) *size = found->second.bytes;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  SIM_ENTER_INFALLIBLE();
  const auto* found = allocation_at(address);
  SIM_REQUIRE(found != nullptr);
  return describe(value, attribute, found->first, found->second);
}

// NOLINTNEXTLINE(readability-non-const-parameter)
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  SIM_ENTER_INFALLIBLE();
  const auto* found = allocation_at(address);
  for (unsigned i = 0; i < count; ++i) {
    SIM_TRY(found == nullptr ? describe(values[i], attributes[i], 0, {})
                             : describe(values[i], attributes[i], found->first, found->second));
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  SIM_ENTER();
  auto* found = allocation_at(address);
  SIM_REQUIRE(found != nullptr && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
  if (found->second.kind == Kind::kMapped) return CUDA_ERROR_NOT_SUPPORTED;
  found->second.sync_memops = *static_cast<const unsigned*>(value) != 0;
  return CUDA_SUCCESS;
}

// The handle names the allocation's base, whatever pointer into it is given.
CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  SIM_ENTER();
  const auto* found = allocation_at(address);
  SIM_REQUIRE(found != nullptr && found->second.kind == Kind::kDevice);
  return store(handle, found->first);
}
