#include "shim/lookup.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>

#include "shim/hook.h"
#include "shim/libcuda.h"
#include "shim/process.h"

namespace gpumem {
namespace {

void* drivers_own(const Hook& hook) {
  // Not a guarded static: the loader's lock must not be taken inside any other.
  static constinit std::atomic<void*> found{nullptr};
  if (found == nullptr) found = find_next("cuGetProcAddress");
  const auto get_address = reinterpret_cast<PFN_cuGetProcAddress_v11030>(found.load());
  const cuuint64_t variant = hook.per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                             : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
  void* function = nullptr;
  if (get_address != nullptr) get_address(hook.name.data(), &function, hook.version, variant);
  return function;
}

[[gnu::noinline]] const Hook* hook_exported_as(const char* name) {
  const std::string_view symbol = name;
  for (const Hook* hook : hooks()) {
    if (hook->symbol == symbol && hook->address != nullptr) return hook;
  }
  return nullptr;
}

Dl_info object_at(const void* address) {
  Dl_info info{};
  if (address != nullptr) dladdr(address, &info);
  return info;
}

// Another preload that gpumem passes its calls to must get the driver, or they would go in circles.
bool is_wrapper_behind(const Hook& hook, const void* caller) {
  const void* base = object_at(next_dlsym()(RTLD_NEXT, hook.symbol.data())).dli_fbase;
  return base != nullptr && base == object_at(caller).dli_fbase;
}

// What a search of the global scope would find if gpumem's own export were not in the way.
bool exists_without_gpumem(const Hook& hook, void* handle, const void* caller) {
  if (next_dlsym()(RTLD_NEXT, hook.symbol.data()) != nullptr) return true;
  if (handle != RTLD_DEFAULT) return false;
  // RTLD_DEFAULT also searches what a privately loaded caller links.
  const char* path = object_at(caller).dli_fname;
  void* object = path == nullptr ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (object == nullptr) return false;
  void* found = next_dlsym()(object, hook.symbol.data());
  dlclose(object);
  return found != nullptr && found != hook.address();
}

// Each way out ends with the lookup whose outcome dlerror() should report.
void* look_up(const Hook& hook, void* handle, const void* caller) {
  const char* symbol = hook.symbol.data();
  void* found = next_dlsym()(handle, symbol);
  if (found == nullptr) return nullptr;
  if (found == hook.address()) {
    if (!exists_without_gpumem(hook, handle, caller)) {
      void* none = next_dlsym()(RTLD_NEXT, symbol);
      asm volatile("" : "+r"(none));  // No tail call: RTLD_NEXT must count from this library.
      return none;
    }
  } else if (found == find_in_libcuda(symbol) && !is_wrapper_behind(hook, caller)) {
    found = hook.address();
  }
  dlerror();
  return found;
}

GPUMEM_UNSANITIZED bool begins(const char* text, const char* prefix) {
  while (*prefix != '\0' && *text++ == *prefix) ++prefix;
  return *prefix == '\0';
}

}  // namespace

void substitute_hook(const char* name, void** function) {
  if (name == nullptr || function == nullptr || *function == nullptr) return;
  const std::string_view wanted = name;
  for (const Hook* hook : hooks()) {
    if (hook->name == wanted && hook->address != nullptr && drivers_own(*hook) == *function) {
      *function = hook->address();
      return;
    }
  }
}

// Returned in two registers.
struct Route {
  void* answer;
  Dlsym pass_to;  // If not null, dlsym jumps here instead, with its arguments and its caller.
};

// Called by the dlsym in dlsym.S, also before this library's constructors and sanitizers have run.
extern "C" GPUMEM_UNSANITIZED Route gpumem_route_dlsym(void* handle, const char* symbol,
                                                       const void* caller) {
  if (handle != RTLD_NEXT && symbol != nullptr && begins(symbol, "cu")) {
    if (const Hook* hook = hook_exported_as(symbol))
      return {look_up(*hook, handle, caller), nullptr};
  }
  return {nullptr, next_dlsym()};
}

}  // namespace gpumem
