// Hears what PyTorch and CuPy cut out of their own pools.
#include <cstdlib>

#include "core/os/loaded_object.h"
#include "shim/active_process.h"

// libc10_cuda.so calls these functions of libc10.so for every tensor, and before it throws.
#define GPUMEM_TORCH_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define GPUMEM_TORCH_OUT_OF_MEMORY "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"

namespace gpumem {

struct TorchDevice {
  int8_t type;
  int8_t index;

  bool is_cuda() const { return type == 1 && index >= 0; }
};

namespace {

// The definition that comes after gpumem's, or null. It is found without the loader's lock.
template <typename Function>
Function* next_definition(const char* name, std::atomic<Function*>& known) {
  if (Function* found = known) return found;
  bool is_later = false;
  LoadedObject::for_each([&](const LoadedObject& object) {
    const bool is_own = object.contains(&known);
    is_later |= is_own;
    if (known == nullptr && is_later && !is_own)
      known = reinterpret_cast<Function*>(object.definition(name));
  });
  return known;
}

void if_running(auto action) {
  try {
    if (Process* process = active_process) action(*process);
  } catch (const std::bad_alloc&) {
    return;  // The framework's call goes on all the same.
  }
}

// `change` is negative for a free.
void note_piece(Layer layer, int device, void* address, int64_t change) {
  if_running([&](Process& process) {
    if (process.recorder == nullptr || change == 0) return;
    process.recorder->record_piece(change > 0 ? Record::kAllocate : Record::kFree, layer, device,
                                   to_address(address), std::abs(change));
  });
}

[[gnu::noinline]] void note_tensor(int device, void* address, int64_t change) {
  note_piece(Layer::kTorchTensor, device, address, change);
  if_running([&](Process& process) {
    if (Device* card = process.spill.is_on() ? process.registry.device(device) : nullptr)
      process.spill.note_tensor(*card, to_address(address), change);
  });
}

// PyDict_GetItemString, PyLong_AsLongLong and Py_BuildValue. The GIL guards them.
struct PythonCalls {
  void* (*item)(void*, const char*);
  long long (*number)(void*);
  void* (*build)(const char*, ...);
};
constinit PythonCalls python_calls{};

enum class CupyEvent { kBeforeGrowth, kAfterGrowth, kArrayMade, kArrayFreed };

// Each method of CuPy's memory hook, as a built-in function whose `self` is the event's number.
void* on_cupy_event(void* self, void* /*arguments*/, void* keywords) {
  const auto value_of = [&](const char* name) {
    void* value = keywords == nullptr ? nullptr : python_calls.item(keywords, name);
    return value == nullptr ? 0 : python_calls.number(value);
  };
  const auto event = static_cast<CupyEvent>(python_calls.number(self));
  if (event <= CupyEvent::kAfterGrowth) {
    Recorder::set_growing_pool(event == CupyEvent::kAfterGrowth ? Layer::kDriver
                                                                : Layer::kCupySegment);
  } else if (const Address address = value_of("mem_ptr")) {
    note_piece(Layer::kCupyArray, static_cast<int>(value_of("device_id")), to_pointer(address),
               (event == CupyEvent::kArrayMade ? 1 : -1) * value_of("mem_size"));
  }
  return python_calls.build("");  // None.
}

}  // namespace

#pragma GCC visibility push(default)

void on_tensor(void* address, int64_t change, size_t live, size_t held,
               TorchDevice device) asm(GPUMEM_TORCH_USAGE);
void on_tensor(void* address, int64_t change, size_t live, size_t held, TorchDevice device) {
  static constinit std::atomic<decltype(&on_tensor)> known{nullptr};
  if (change > 0) Failures::note_success();  // One tensor may have taken many calls of cuMemCreate.
  const Process* process = active_process;
  if (process != nullptr && (process->recorder || process->settings.spill > 0) && device.is_cuda())
    note_tensor(device.index, address, change);
  if (auto* next = next_definition(GPUMEM_TORCH_USAGE, known))
    next(address, change, live, held, device);
}

void on_no_room_for_tensor(int64_t bytes, size_t live, size_t held,
                           TorchDevice device) asm(GPUMEM_TORCH_OUT_OF_MEMORY);
void on_no_room_for_tensor(int64_t bytes, size_t live, size_t held, TorchDevice device) {
  static constinit std::atomic<decltype(&on_no_room_for_tensor)> known{nullptr};
  if_running([&](Process& process) {
    if (Device* card = device.is_cuda() ? process.registry.device(device.index) : nullptr)
      process.failures.note_tensor(*card, bytes);
  });
  if (auto* next = next_definition(GPUMEM_TORCH_OUT_OF_MEMORY, known))
    next(bytes, live, held, device);
}

// For tools/python/gpumem_startup, and not in the header. It gives a PyMethodDef.
extern "C" const void* gpumem_cupy_method(decltype(PythonCalls::item) item,
                                          decltype(PythonCalls::number) number,
                                          decltype(PythonCalls::build) build) {
  static constexpr struct {
    const char* name = "gpumem";
    decltype(&on_cupy_event) function = on_cupy_event;
    int flags = 3;  // METH_VARARGS | METH_KEYWORDS
    const char* help = nullptr;
  } kMethod;
  python_calls = {item, number, build};
  return &kMethod;
}

#pragma GCC visibility pop

}  // namespace gpumem
