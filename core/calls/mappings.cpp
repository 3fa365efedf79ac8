#include "core/calls/mappings.h"

#include <utility>

#include "core/os/output.h"

namespace gpumem {
namespace {

// The memory has no address of its own, so events name it by a number that is no address.
constexpr Address kFirstName = Address{1} << 62;

}  // namespace

class MappingCalls::Counted {
 public:
  // The quota has been taken.
  Counted(Memory& memory, size_t bytes, Address name, Observer* listener)
      : memory_(memory), bytes_(bytes), name_(name), observer_(listener) {
    memory_.usage.charge(bytes_, nullptr);
    memory_.add_held(bytes_);
    memory_.statistics.forwarded.add();
    memory_.statistics.count(Left::kMappedByProgram);
    tell(Record::kAllocate, Call::kMemCreate);
  }
  ~Counted() {
    tell(Record::kFree, Call::kMemRelease);
    memory_.usage.release(bytes_, nullptr);
    memory_.remove_held(bytes_);
    memory_.return_quota(bytes_);
  }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  bool device_has_spilled() const { return memory_.spilled > 0; }

  std::unique_ptr<SplitMemory> split;  // Null unless it did not fit.

 private:
  void tell(Record kind, Call call) const {
    memory_.statistics.count(call);
    try {
      memory_.tell(observer_, memory_.event(kind, call, nullptr, name_, bytes_));
    } catch (const std::bad_alloc&) {
      return;  // The program's call has succeeded all the same.
    }
  }

  Memory& memory_;
  const size_t bytes_;
  const Address name_;
  Observer* const observer_;
};

CUresult MappingCalls::create(Forward forward, Handle* handle, size_t bytes,
                              const CUmemAllocationProp* properties) {
  if (properties == nullptr) return forward();
  const bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  Memory* memory = on_device ? registry.device(properties->location.id) : &registry.pinned;
  if (memory == nullptr) return forward();
  if (!on_device) ordering.skipped_waits.complete();
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  std::unique_ptr<SplitMemory> split;
  if (memory->take_quota(bytes)) {
    if (bytes <= memory->total) reclaimer.make_room(*memory, bytes);
    // Memory for a special use, such as an array's tiles, must be one piece on the card.
    const bool can_spill = on_device && spill.is_on() && properties->allocFlags.usage == 0;
    result = can_spill ? create_or_spill(forward, static_cast<Device&>(*memory), bytes, *properties,
                                         split)
                       : rescue.retry(forward, memory, on_device ? bytes : 0);
    if (result != CUDA_SUCCESS) memory->return_quota(bytes);
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    memory->statistics.failures.add();
    failures.note(*memory, Call::kMemCreate, nullptr, bytes);
  }
  GPUMEM_TRY(result);
  if (split) *handle = split->handle();
  const auto counted = std::make_shared<Counted>(*memory, bytes, kFirstName + created_++, observer);
  counted->split = std::move(split);
  const Lock lock(mutex_);
  by_handle_.emplace(*handle, counted);
  return CUDA_SUCCESS;
}

CUresult MappingCalls::create_or_spill(Forward forward, Device& device, size_t bytes,
                                       const CUmemAllocationProp& properties,
                                       std::unique_ptr<SplitMemory>& split) {
  DeviceSpill& card = spill.of(device);
  const auto on_card = [&] {
    return card.room_on_card(bytes) < bytes ? CUDA_ERROR_OUT_OF_MEMORY : forward();
  };
  CUresult result = rescue.retry(on_card, &device, bytes + card.headroom(), false);
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  result = spill.serve(device, bytes, Failures::failures_in_a_row() == 0, [&](Overflow& overflow) {
    auto made = std::make_unique<SplitMemory>(properties, overflow);
    GPUMEM_TRY(made->make(bytes));
    split = std::move(made);
    return CUDA_SUCCESS;
  });
  return spill.should_use_headroom(device, bytes, result, Failures::failures_in_a_row() == 0)
             ? rescue.retry(forward, &device, bytes)
             : result;
}

std::shared_ptr<MappingCalls::Counted> MappingCalls::find(Handle handle) {
  const Lock lock(mutex_);
  const auto found = by_handle_.find(handle);
  return found == by_handle_.end() ? nullptr : found->second;
}

MappingCalls::Mapping MappingCalls::find_at(CUdeviceptr address) {
  const Lock lock(mutex_);
  const auto after = by_address_.upper_bound(address);
  if (after == by_address_.begin()) return {};
  const Mapping& mapping = std::prev(after)->second;
  return address < mapping.span.end ? mapping : Mapping{};
}

std::optional<MappingCalls::Spilled> MappingCalls::spilled_at(CUdeviceptr address) {
  if (!spill.is_on()) return std::nullopt;
  const auto [span, memory] = find_at(address);
  if (!memory || !memory->split) return std::nullopt;
  return Spilled{span, memory->split->properties.location.id};
}

// One range can run on through several of the program's mappings.
bool MappingCalls::is_mapped_beside_spilled(CUdeviceptr address) {
  const std::shared_ptr<Counted> memory = spill.is_on() ? find_at(address).memory : nullptr;
  return memory && memory->device_has_spilled();
}

bool MappingCalls::has_spilled_within(Span span) {
  for (Mapping each; span.start < span.end && (each = find_at(span.start)).memory;
       span.start = each.span.end) {
    if (each.memory->split) return true;
  }
  return false;
}

void MappingCalls::correct_if_spilled(unsigned count, const CUpointer_attribute* attributes,
                                      void* const* values, CUdeviceptr address) {
  const std::optional<Spilled> memory = spilled_at(address);
  for (unsigned i = 0; memory && i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      *static_cast<unsigned*>(values[i]) = CU_MEMORYTYPE_DEVICE;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
      *static_cast<int*>(values[i]) = memory->device;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID)  // The first part's stands for all.
      driver.cuPointerGetAttribute(values[i], attributes[i], memory->span.start);
  }
}

CUresult MappingCalls::share(Forward forward, Handle handle, std::string_view call) {
  static constinit std::atomic<bool> said{false};
  ordering.skipped_waits.complete();
  const std::shared_ptr<Counted> memory = find(handle);
  if (!memory || !memory->split) return rescue.retry(forward);
  if (!said.exchange(true))
    warn(std::string(call) + " fails on memory that GPUMEM_SPILL has put on the host.");
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult MappingCalls::get_properties(Forward forward, CUmemAllocationProp* properties,
                                      Handle handle) {
  const std::shared_ptr<Counted> memory = find(handle);
  if (!memory || !memory->split || properties == nullptr) return forward();
  *properties = memory->split->properties;
  return CUDA_SUCCESS;
}

CUresult MappingCalls::retain(Forward forward, Handle* handle, void* pointer) {
  const Address address = to_address(pointer);
  // The async memory that an arena stands in for has no handle.
  if (registry.arena_holding(address) != nullptr) return CUDA_ERROR_INVALID_VALUE;
  const std::shared_ptr<Counted> memory = find_at(address).memory;
  if (memory && memory->split && handle != nullptr) {
    *handle = memory->split->handle();
  } else {
    GPUMEM_TRY(forward());
  }
  const Lock lock(mutex_);
  if (memory) by_handle_.emplace(*handle, memory);
  return CUDA_SUCCESS;
}

CUresult MappingCalls::release(Forward forward, Handle handle) {
  ordering.skipped_waits.complete();
  decltype(by_handle_)::node_type
      released;  // First, since the driver may reuse the handle at once.
  {
    const Lock lock(mutex_);
    released = by_handle_.extract(handle);
  }
  return released && released.mapped()->split ? CUDA_SUCCESS : forward();
}

CUresult MappingCalls::map(Forward forward, CUdeviceptr address, size_t bytes, size_t offset,
                           Handle handle) {
  const std::shared_ptr<Counted> memory = find(handle);
  GPUMEM_TRY(rescue.retry([&] {
    return memory && memory->split ? memory->split->map(address, bytes, offset) : forward();
  }));
  const Lock lock(mutex_);
  if (memory) by_address_.emplace(address, Mapping{{address, address + bytes}, memory});
  return CUDA_SUCCESS;
}

CUresult MappingCalls::unmap(Forward forward, CUdeviceptr address, size_t bytes) {
  ordering.skipped_waits.complete();
  decltype(by_address_) unmapped;  // First, since another thread may map there at once.
  {
    const Lock lock(mutex_);
    auto next = by_address_.lower_bound(address);
    while (next != by_address_.end() && next->first - address < bytes)
      unmapped.insert(by_address_.extract(next++));
  }
  const CUresult result = forward();
  if (result == CUDA_SUCCESS) return result;
  const Lock lock(mutex_);
  by_address_.merge(unmapped);
  return result;
}

}  // namespace gpumem
