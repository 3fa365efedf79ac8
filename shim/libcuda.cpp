#include "shim/libcuda.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "shim/active_process.h"

namespace gpumem {
namespace {

constexpr const char* kLibcuda = "libcuda.so.1";

// A library behind gpumem that stands in front of dlsym, or of the driver's `symbols`.
struct Wrapper {
  Extent extent;
  std::set<std::string_view> symbols;
};

// The loaded driver. It is made once, under `attach_mutex`, and then never changed or deleted.
struct Libcuda {
  void* handle;
  LoadedObject object;
  LoadedObject gpumem;
  DriverExports exports;
  std::vector<Wrapper> wrappers;
};

// The loader holds its own lock while it calls gpumem, so it must not be called under this one.
constinit std::mutex attach_mutex;
constinit std::atomic<const Libcuda*> attached{nullptr};
constinit Dlsym chained_dlsym = nullptr;

GPUMEM_UNSANITIZED Dlsym glibc_dlsym() {
#ifdef __x86_64__
  constexpr const char* kFirstVersion = "GLIBC_2.2.5";
#else
  constexpr const char* kFirstVersion = "GLIBC_2.17";
#endif
  void* found = dlvsym(RTLD_NEXT, "dlsym", kFirstVersion);
  asm volatile("" : "+r"(found));  // No tail call: RTLD_NEXT must count from this library.
  return reinterpret_cast<Dlsym>(found);
}

// Leaves no error behind for the program's next dlerror().
void* quiet_dlsym(void* handle, const char* symbol, Dlsym look_up = next_dlsym()) {
  void* found = look_up(handle, symbol);
  dlerror();
  return found;
}

const Wrapper* wrapper_at(const Libcuda& libcuda, const void* address) {
  const auto found = std::ranges::find_if(
      libcuda.wrappers, [&](const Wrapper& each) { return each.extent.contains(address); });
  return found == libcuda.wrappers.end() ? nullptr : &*found;
}

std::set<std::string_view> also_defined_in(const LoadedObject& object,
                                           const DriverExports& exports) {
  std::set<std::string_view> symbols;
  for (const Elf64_Sym& symbol : object.symbols()) {
    if (object.address_of(symbol) == nullptr) continue;
    const auto found = exports.find(object.name_of(symbol));
    if (found != exports.end()) symbols.insert(found->first);
  }
  return symbols;
}

// The loader only names the first wrapper of each function. That one may pass its calls to any
// later one. No wrapper's code runs here, since the driver's constructors may not have run yet.
std::vector<Wrapper> find_wrappers(const Libcuda& libcuda) {
  const Dlsym glibc = glibc_dlsym();
  std::vector<const void*> first;
  if (next_dlsym() != glibc) first.push_back(reinterpret_cast<const void*>(next_dlsym()));
  for (const auto& [symbol, function] : libcuda.exports) {
    void* next = quiet_dlsym(RTLD_NEXT, symbol.data(), glibc);
    if (next != nullptr && next != function.own) first.push_back(next);
  }
  std::vector<Wrapper> wrappers;
  LoadedObject::for_each([&](const LoadedObject& object) {
    const bool is_first =
        std::ranges::any_of(first, [&](const void* each) { return object.contains(each); });
    if ((!is_first && wrappers.empty()) || object.soname() == kLibcuda) return;
    Wrapper wrapper{object.extent(), also_defined_in(object, libcuda.exports)};
    if (is_first || !wrapper.symbols.empty()) wrappers.push_back(std::move(wrapper));
  });
  return wrappers;
}

// Null if the driver is not there.
std::unique_ptr<Libcuda> open_libcuda(int flags) {
  void* handle = dlopen(kLibcuda, RTLD_LAZY | flags);
  link_map* map = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0) {
    dlerror();
    return nullptr;
  }
  const std::optional<LoadedObject> object = LoadedObject::containing(map->l_ld);
  const std::optional<LoadedObject> own = LoadedObject::containing(address_in_gpumem());
  if (!object || !own) return nullptr;
  auto libcuda = std::make_unique<Libcuda>(Libcuda{handle, *object, *own, {}, {}});
  {
    const std::lock_guard lock(attach_mutex);
    if (attached != nullptr) return nullptr;
    libcuda->exports = read_exports(*object);
  }
  libcuda->wrappers = find_wrappers(*libcuda);
  return libcuda;
}

// Whether any of the program's code can have used the driver yet.
enum class Timing { kAsItLoads, kLater };

// Returns null, or how calls can still go around gpumem.
const char* redirect(const Libcuda& libcuda, Timing timing, std::span<void* const> lookups) {
  constexpr const char* kRefused = "the system did not let gpumem redirect the driver's symbols";
  if (!redirect_symbols(libcuda.object, libcuda.exports)) return kRefused;
  if (timing == Timing::kAsItLoads) {
    return redirect_bindings(libcuda.object, libcuda.exports) ? nullptr : kRefused;
  }
  return has_bindings_around(libcuda.object, libcuda.exports, lookups)
             ? "a library could reach the driver before gpumem saw it loaded"
             : nullptr;
}

const Libcuda* attach(int flags, Timing timing) {
  if (const Libcuda* libcuda = attached) return libcuda;
  std::unique_ptr<Libcuda> libcuda = open_libcuda(flags);
  if (libcuda == nullptr) return attached;
  const std::array lookups{reinterpret_cast<void*>(glibc_dlsym()),
                           quiet_dlsym(RTLD_NEXT, "dlvsym", glibc_dlsym())};
  const std::lock_guard lock(attach_mutex);
  if (attached != nullptr) return attached;
  choose_redirections(libcuda->exports, libcuda->wrappers.empty() ? nullptr : is_behind_hooks);
  if (const char* why = redirect(*libcuda, timing, lookups)) note_bypass(why);
  attached = libcuda.release();
  return attached;
}

}  // namespace

// A library's start-up code calls this function if any object defines it: it is there for gprof.
// That is the one moment when the driver is loaded and no constructor that needs it has run, and
// it comes however the driver was opened. A program that is built with -pg defines it itself, and
// gpumem then attaches at the first lookup or call that it sees.
extern "C" [[gnu::visibility("default")]] void __gmon_start__() {
  const void* caller = __builtin_return_address(0);
  const std::optional<LoadedObject> loaded = LoadedObject::containing(caller);
  if (!loaded || loaded->soname() != kLibcuda) return;
  try {
    attach(RTLD_NOLOAD, Timing::kAsItLoads);
    if (!is_in_libcuda(caller)) note_bypass("the program loaded a second copy of the driver");
  } catch (const std::exception&) {
    note_bypass("the host was out of memory when the driver was loaded");
  }
}

GPUMEM_UNSANITIZED Dlsym next_dlsym() {
  Dlsym found = __atomic_load_n(&chained_dlsym, __ATOMIC_RELAXED);
  if (found != nullptr) return found;
  found = reinterpret_cast<Dlsym>(glibc_dlsym()(RTLD_NEXT, "dlsym"));
  __atomic_store_n(&chained_dlsym, found, __ATOMIC_RELAXED);
  return found;
}

bool attach_to_libcuda() { return attach(RTLD_NOLOAD, Timing::kLater) != nullptr; }

const DriverExport* find_export(std::string_view symbol) {
  const Libcuda* libcuda = attached;
  if (libcuda == nullptr) return nullptr;
  const auto found = libcuda->exports.find(symbol);
  return found == libcuda->exports.end() ? nullptr : &found->second;
}

bool is_in_libcuda(const void* address) {
  const Libcuda* libcuda = attached;
  return libcuda != nullptr && libcuda->object.contains(address);
}

bool is_behind_hooks(const void* address) {
  const Libcuda* libcuda = attached;
  return libcuda != nullptr &&
         (libcuda->gpumem.contains(address) || wrapper_at(*libcuda, address) != nullptr);
}

bool is_wrapper_of(std::string_view symbol, const void* address) {
  const Libcuda* libcuda = attached;
  const Wrapper* wrapper = libcuda == nullptr ? nullptr : wrapper_at(*libcuda, address);
  return wrapper != nullptr && (wrapper->symbols.contains(symbol) ||
                                wrapper->extent.contains(reinterpret_cast<void*>(next_dlsym())));
}

bool searches_libcuda(void* handle) {
  const char* unhooked = "cuDeviceGetName";
  const DriverExport* function = find_export(unhooked);
  if (function == nullptr) return false;
  const void* found = quiet_dlsym(handle, unhooked, glibc_dlsym());
  return found == function->own || found == function->redirected;
}

void* find_in_libcuda(const char* symbol) {
  const DriverExport* function = find_export(symbol);
  if (function == nullptr) return nullptr;
  const Libcuda& libcuda = *attached;
  if (libcuda.wrappers.empty()) return function->own;
  // A wrapper of dlsym may answer with a function of its own.
  void* found = quiet_dlsym(libcuda.handle, symbol);
  return found == nullptr || found == function->redirected ? function->own : found;
}

void* find_next(const char* symbol) {
  const Libcuda* libcuda = attach(0, Timing::kLater);
  void* own = find_in_libcuda(symbol);
  if (own == nullptr || libcuda->wrappers.empty()) return own;
  // Where the driver is not in the global scope, a wrapper was never called and may not work.
  if (!searches_libcuda(RTLD_NEXT)) return own;
  void* wrapper = quiet_dlsym(RTLD_NEXT, symbol);
  return wrapper_at(*libcuda, wrapper) != nullptr ? wrapper : own;
}

CUresult missing_function_error() {
  return attached == nullptr ? CUDA_ERROR_SHARED_OBJECT_INIT_FAILED : CUDA_ERROR_NOT_FOUND;
}

}  // namespace gpumem
