#include "core/sites/unwinder.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <utility>

#include "core/base/system_calls.h"
#include "core/sites/symbolizer.h"

namespace gpumem {
namespace {

constexpr size_t kMostFrames = 40;

// glibc's struct dl_find_object, which the headers before 2.35 lack.
struct FoundObject {
  uint64_t flags;
  void* start;
  void* end;
  const link_map* map;
  std::array<uint64_t, 8> rest;
};

template <typename Function>
void look_up_in(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
}

std::string real_path_of(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> path(realpath(name, nullptr), std::free);
  return path ? path.get() : name;
}

}  // namespace

struct Unwinder::Walk {
  const Unwinder& unwinder;
  uintptr_t floor;  // Rises with each frame.
  uintptr_t frame_pointer = 0;
  RawStack stack{};

  // Where the frame that ends at `top` should have kept its return address.
  uintptr_t slot_below([[maybe_unused]] uintptr_t top, [[maybe_unused]] _Unwind_Context* context) {
#ifdef __x86_64__
    return top - sizeof(void*);
#else
    return std::exchange(frame_pointer, unwinder.register_value_(context, 29)) + sizeof(void*);
#endif
  }

  // It allocates nothing: an exception must not pass through the unwinder.
  [[gnu::no_sanitize_address]] static _Unwind_Reason_Code step(_Unwind_Context* context,
                                                               void* self) {
    Walk& walk = *static_cast<Walk*>(self);
    // NOLINTBEGIN(performance-no-int-to-ptr)
    auto* address = reinterpret_cast<void*>(walk.unwinder.return_address_(context));
    const uintptr_t top = walk.unwinder.stack_pointer_(context);
    const uintptr_t place = walk.slot_below(top, context);
    const auto* slot = reinterpret_cast<void* const*>(place);
    // NOLINTEND(performance-no-int-to-ptr)
    if (address == nullptr) return _URC_END_OF_STACK;
    if (walk.stack.addresses.empty() && top <= walk.floor) return _URC_NO_REASON;
    walk.stack.addresses.push_back(address);
    if (place >= walk.floor && place < top && *slot == address) walk.stack.slots.push_back(slot);
    walk.floor = top;
    return walk.stack.addresses.size() < kMostFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
  }
};

struct Unwinder::LoadedObject {
  const char* name = nullptr;  // Null if the address is in none; empty for the program itself.
  uintptr_t bias = 0;
};

Unwinder::Unwinder() {
  const OwnSystemCalls own;
  // The system's copy comes before the one linked in: it knows the frames that a JIT compiler has
  // registered, and was built for this glibc.
  if (void* library = dlopen("libgcc_s.so.1", RTLD_NOW | RTLD_LOCAL)) {
    look_up_in(library, "_Unwind_Backtrace", backtrace_);
    look_up_in(library, "_Unwind_GetIP", return_address_);
    look_up_in(library, "_Unwind_GetCFA", stack_pointer_);
    look_up_in(library, "_Unwind_GetGR", register_value_);
  }
  look_up_in(RTLD_DEFAULT, "_dl_find_object", find_object_);
  dlerror();
  Symbolizer::load_library();
}

RawStack Unwinder::capture(const void* floor) const {
  Walk walk{*this, reinterpret_cast<uintptr_t>(floor)};
  walk.stack.addresses.reserve(kMostFrames);
  walk.stack.slots.reserve(kMostFrames);
  backtrace_(Walk::step, &walk);
  if (walk.stack.slots.size() != walk.stack.addresses.size()) walk.stack.slots.clear();
  return std::move(walk.stack);
}

// Not dladdr, which takes the loader's lock.
Unwinder::LoadedObject Unwinder::object_at(void* address) const {
  if (find_object_ != nullptr) {
    FoundObject found{};
    if (find_object_(address, &found) != 0) return {};
    return {found.map->l_name, found.map->l_addr};
  }
  struct Search {
    uintptr_t address;
    LoadedObject found;
  } search{reinterpret_cast<uintptr_t>(address), {}};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* data) {
        Search& wanted = *static_cast<Search*>(data);
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type == PT_LOAD &&
              wanted.address - object->dlpi_addr - segment.p_vaddr < segment.p_memsz) {
            wanted.found = {object->dlpi_name, object->dlpi_addr};
            return 1;
          }
        }
        return 0;
      },
      &search);
  return search.found;
}

Stack Unwinder::locate(std::span<void*> addresses) const {
  const OwnSystemCalls own;
  const LoadedObject gpumem = object_at(reinterpret_cast<void*>(&real_path_of));
  Stack stack;
  for (void* address : addresses) {
    const LoadedObject object = object_at(address);
    Frame frame;
    frame.offset = reinterpret_cast<uintptr_t>(address) - object.bias;
    if (object.name != nullptr) {
      const char* name = object.name[0] == '\0' ? "/proc/self/exe" : object.name;
      frame.module = real_path_of(name);
      struct stat status {};
      if (stat(name, &status) == 0) frame.module_bytes = status.st_size;
    }
    const auto is = [&](const char* library) {
      return frame.module.find(library) != std::string::npos;
    };
    const bool ours = object.name == gpumem.name || is("/libcuda.so") || is("/libcudart");
    if (!ours || !stack.empty()) stack.push_back(frame);
  }
  return stack;
}

}  // namespace gpumem
