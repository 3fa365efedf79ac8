#include "shim/lookup.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>

#include <string>

#include "shim/active_process.h"
#include "shim/hook_index.h"
#include "shim/libcuda.h"
#include "shim/thunks.h"

namespace gpumem {
namespace {

// What cuGetProcAddress gives for exactly this row.
void* drivers_answer(const Hook& row) {
  const char* symbol = "cuGetProcAddress";
  void* next = row_exported_as(symbol)->next;
  if (next == nullptr) next = find_next(symbol);
  const cuuint64_t variant = row.per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                            : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
  void* function = nullptr;
  if (const auto get_address = reinterpret_cast<PFN_cuGetProcAddress_v11030>(next)) {
    get_address(row.name.data(), &function, row.version, variant);
  }
  return function;
}

// What a search would find if gpumem's own export were not in the way.
bool exists_without_gpumem(const char* symbol, void* handle, const void* caller) {
  const bool in_driver = find_export(symbol) != nullptr;
  if (in_driver && searches_libcuda(handle)) return true;
  if (next_dlsym()(RTLD_NEXT, symbol) != nullptr) return true;
  if (!in_driver || handle != RTLD_DEFAULT) return false;
  // RTLD_DEFAULT also searches what a privately loaded caller links.
  const std::optional<LoadedObject> asking = LoadedObject::containing(caller);
  void* object = asking ? dlopen(asking->path(), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (object == nullptr) return false;
  const bool found = searches_libcuda(object);
  dlclose(object);
  return found;
}

// Each way out ends with the lookup whose outcome dlerror() should report.
void* look_up(const Hook& hook, void* handle, const void* caller) {
  const char* symbol = hook.symbol.data();
  void* found = next_dlsym()(handle, symbol);
  if (found == nullptr) return nullptr;
  if (found == hook.address()) {
    if (!exists_without_gpumem(symbol, handle, caller)) {
      void* none = next_dlsym()(RTLD_NEXT, symbol);
      asm volatile("" : "+r"(none));  // No tail call: RTLD_NEXT must count from this library.
      return none;
    }
  } else if (const DriverExport* function = find_export(symbol);
             function != nullptr && !is_wrapper_of(symbol, caller) &&
             (found == function->redirected || found == find_in_libcuda(symbol))) {
    found = hook.address();
  }
  dlerror();
  return found;
}

// Null if the lookup needs no more than the driver's redirected symbol table.
[[gnu::noinline]] const Hook* prepare_lookup(void* handle, const char* symbol) {
  try {
    attach_to_libcuda();
    const Hook* row = handle == RTLD_NEXT ? nullptr : row_exported_as(symbol);
    return row != nullptr && row->address != nullptr ? row : nullptr;
  } catch (const std::exception&) {
    note_bypass("the host was out of memory during a lookup");
    return nullptr;
  }
}

}  // namespace

void substitute_hook(const char* name, void** function) try {
  if (name == nullptr || function == nullptr || *function == nullptr) return;
  for (const Hook* row : rows_named(name)) {
    if (drivers_answer(*row) != *function) continue;
    if (row->address != nullptr) *function = row->address();
    return;
  }
  const char* prefix = rows_named(name).empty() ? "" : "a version of ";
  *function = thunk_for_unknown(std::string(prefix) + name, *function);
} catch (const std::exception&) {
  note_bypass("the host was out of memory during a lookup");
}

// What dlsym.S should do. Returned in two registers.
struct Route {
  void* answer;
  Dlsym pass_to;  // If not null, it jumps here instead, with its arguments and its caller.
};

// Also runs before this library's constructors and sanitizers have.
extern "C" GPUMEM_UNSANITIZED Route gpumem_route_dlsym(void* handle, const char* symbol,
                                                       const void* caller) {
  if (symbol != nullptr && looks_like_driver_function(symbol)) {
    if (const Hook* hook = prepare_lookup(handle, symbol)) {
      return {look_up(*hook, handle, caller), nullptr};
    }
  }
  return {nullptr, next_dlsym()};
}

// Another namespace has no preloads, so gpumem cannot tell what is loaded or called there. The
// driver opens some of its own parts in this way.
extern "C" Route gpumem_route_dlmopen(Lmid_t space, const char* /*path*/, const void* caller) {
  if (space != LM_ID_BASE && !is_in_libcuda(caller)) {
    note_bypass("the program opened a library in another namespace, with dlmopen");
  }
  return {nullptr, reinterpret_cast<Dlsym>(next_dlsym()(RTLD_NEXT, "dlmopen"))};
}

}  // namespace gpumem
