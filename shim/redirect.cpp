#include "shim/redirect.h"

#include <algorithm>

#include "shim/hook_index.h"

namespace gpumem {
namespace {

using BindingVisitor = FunctionRef<void(const LoadedObject&, const Elf64_Sym&, void** slot)>;

// Leaves out the driver's bindings and gpumem's.
void for_each_programs_binding(const LoadedObject& libcuda, BindingVisitor visit) {
  const void* in_driver = libcuda.symbols().data();
  LoadedObject::for_each([&](const LoadedObject& object) {
    if (object.contains(in_driver) || object.contains(address_in_gpumem())) return;
    object.for_each_binding(
        [&](const Elf64_Sym& symbol, void** slot) { visit(object, symbol, slot); });
  });
}

// What a binding to `bound` should hold instead, or null if it is right as it is.
void* correction(const DriverExports& exports, const char* symbol, const void* bound) {
  const auto found = exports.find(symbol);
  if (found == exports.end()) return nullptr;
  const DriverExport& function = found->second;
  return bound == function.own && bound != function.redirected ? function.redirected : nullptr;
}

}  // namespace

DriverExports read_exports(const LoadedObject& libcuda) {
  DriverExports exports;
  for (Elf64_Sym& symbol : libcuda.symbols()) {
    void* own = libcuda.address_of(symbol);
    const char* name = libcuda.name_of(symbol);
    if (own != nullptr && looks_like_driver_function(name)) exports[name] = {&symbol, own, own};
  }
  return exports;
}

void choose_redirections(DriverExports& exports, CallerTest is_behind_hooks) {
  for (auto& [symbol, function] : exports) {
    const Hook* row = row_exported_as(symbol);
    if (row == nullptr) {
      function.redirected = thunk_for_unknown(symbol, function.own);
    } else if (row->address != nullptr) {
      function.redirected = is_behind_hooks != nullptr
                                ? thunk_for_hook(row->address(), function.own, is_behind_hooks)
                                : row->address();
    }
  }
}

bool redirect_symbols(const LoadedObject& libcuda, const DriverExports& exports) {
  return libcuda.while_writable(std::as_bytes(libcuda.symbols()), [&] {
    for (const auto& [symbol, function] : exports) {
      libcuda.set_address(*function.symbol, function.redirected);
    }
  });
}

bool redirect_bindings(const LoadedObject& libcuda, const DriverExports& exports) {
  bool all_written = true;
  for_each_programs_binding(
      libcuda, [&](const LoadedObject& object, const Elf64_Sym& symbol, void** slot) {
        if (!libcuda.contains(*slot)) return;
        if (void* right = correction(exports, object.name_of(symbol), *slot)) {
          all_written &=
              object.while_writable(std::as_bytes(std::span(slot, 1)), [&] { *slot = right; });
        }
      });
  return all_written;
}

bool has_bindings_around(const LoadedObject& libcuda, const DriverExports& exports,
                         std::span<void* const> lookups) {
  bool found = false;
  for_each_programs_binding(libcuda, [&](const LoadedObject& object, const Elf64_Sym& symbol,
                                         void** slot) {
    found |=
        std::ranges::count(lookups, *slot) != 0 ||
        (libcuda.contains(*slot) && correction(exports, object.name_of(symbol), *slot) != nullptr);
  });
  return found;
}

}  // namespace gpumem
