// Expands hooks.def: once into the exported functions, and once into the list of them.
#include <array>

#include "shim/dispatch.h"
#include "shim/handlers.h"
#include "shim/lookup.h"
#include "shim/prologue.h"
#include "shim/signatures.h"

// Names are only ever pasted or quoted, as cuda.h has macros for many of them. For the same reason
// the exported symbol is an assembler label.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HOOK(name, suffix, version, count, handler)                                          \
  DEFINE(name##suffix##_hook, #name, #name #suffix, PFN_##name##_v##version, version, count, \
         Variant::kOnly, handler, no_fast_path)
#define HOOK_PT(name, suffix, version, count, handler, per_thread)                             \
  DEFINE_BOTH(name##suffix##_hook, #name, #name #suffix, #per_thread, PFN_##name##_v##version, \
              version, count, handler, no_fast_path)
#define FAST_HOOK(name, version, count, handler, attempt)                                  \
  DEFINE_BOTH(name##_hook, #name, #name, "_ptsz", PFN_##name##_v##version, version, count, \
              handler, attempt)
#define DIRECT_HOOK(name, suffix, version, count, step, per_thread)                                \
  DEFINE_DIRECT(name##suffix##_hook, #name, #name #suffix, PFN_##name##_v##version, version,       \
                count, Variant::kLegacy, step)                                                     \
  DEFINE_DIRECT(name##suffix##_hook_pt, #name, #name #suffix #per_thread, PFN_##name##_v##version, \
                std::max(version, 7000), count, Variant::kPerThread, step)
#define OPAQUE_HOOK(name, suffix, version, count, handler)                                 \
  DEFINE(name##suffix##_hook, #name, #name #suffix, Words, version, count, Variant::kOnly, \
         handler, no_fast_path)
#define KNOWN(name, suffix, version) \
  DEFINE_KNOWN(name##suffix##_hook, #name, #name #suffix, version)
#define LOOKUP_HOOK(name, suffix, version, count) \
  DEFINE_LOOKUP(name##suffix##_hook, #name, #name #suffix, PFN_##name##_v##version, version, count)

#define DEFINE_BOTH(id, name, symbol, per_thread, Function, version, count, handler, attempt) \
  DEFINE(id, name, symbol, Function, version, count, Variant::kLegacy, handler, attempt)      \
  DEFINE(id##_pt, name, symbol per_thread, Function, std::max(version, 7000), count,          \
         Variant::kPerThread, handler, attempt)

#define DECLARE(id, name, symbol, Function, version, count, variant)                      \
  [[gnu::used]] CUresult id##_entry(GPUMEM_EACH_##count(GPUMEM_PARAMETER, Function)) asm( \
      "gpumem_" symbol);                                                                  \
  GPUMEM_EXPORT(symbol, "gpumem_" symbol);                                                \
  [[gnu::visibility("default")]] void id##_export() asm(symbol);                          \
  constinit Hook id{name, symbol, version, variant == Variant::kPerThread,                \
                    [] { return reinterpret_cast<void*>(&id##_export); }};

#define DEFINE(id, name, symbol, Function, version, count, variant, handler, attempt) \
  DECLARE(id, name, symbol, Function, version, count, variant)                        \
  CUresult id##_entry(GPUMEM_EACH_##count(GPUMEM_PARAMETER, Function)) {              \
    const auto handle = [](auto&&... args) { return handler(args...); };              \
    return [&](auto... args) {                                                        \
      return enter<variant, attempt>(id, handle, args...);                            \
    }(GPUMEM_EACH_##count(GPUMEM_ARGUMENT, Function));                                \
  }

#define DEFINE_DIRECT(id, name, symbol, Function, version, count, variant, step)                 \
  DECLARE(id, name, symbol, Function, version, count, variant)                                   \
  [[gnu::flatten]] CUresult id##_entry(GPUMEM_EACH_##count(GPUMEM_PARAMETER, Function)) {        \
    return DirectCall<variant, step>::enter(id, GPUMEM_EACH_##count(GPUMEM_ARGUMENT, Function)); \
  }

// Looking a function up is not yet a use of CUDA, so these start nothing.
#define DEFINE_LOOKUP(id, name, symbol, Function, version, count)                  \
  DECLARE(id, name, symbol, Function, version, count, Variant::kOnly)              \
  CUresult id##_entry(GPUMEM_EACH_##count(GPUMEM_PARAMETER, Function)) {           \
    GPUMEM_TRY(ProgramCall(id, GPUMEM_EACH_##count(GPUMEM_ARGUMENT, Function))()); \
    substitute_hook(a0, a1);                                                       \
    return CUDA_SUCCESS;                                                           \
  }

#define DEFINE_KNOWN(id, name, symbol, version) \
  constinit Hook id{name, symbol, version, false, nullptr};

namespace gpumem {

#include "shim/hooks.def"

#undef DEFINE
#undef DEFINE_DIRECT
#undef DEFINE_LOOKUP
#undef DEFINE_KNOWN
#define DEFINE_KNOWN(id, ...) &id,
#define DEFINE(id, ...) &id,
#define DEFINE_DIRECT(id, ...) &id,
#define DEFINE_LOOKUP(id, ...) &id,
// NOLINTEND(bugprone-macro-parentheses)

std::span<Hook* const> hooks() {
  static constexpr Hook* kAll[] = {
#include "shim/hooks.def"
  };
  return kAll;
}

}  // namespace gpumem
