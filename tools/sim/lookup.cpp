// The table behind cuGetProcAddress, and inert stand-ins for the hooked functions that are not
// simulated.
//
// A stand-in is counted, can be made to fail, and otherwise succeeds, which is all that a test of
// its hook needs. Whether the list of hooks matches the real driver is tested on a GPU.
#include "tools/sim/machine.h"

namespace {

struct Function {
  std::string_view name;
  int version;
  bool per_thread;
  CUresult (*address)();
};

CUresult stand_in(const char* symbol) { return gpusim::Entry(symbol, true).result; }

}  // namespace

// Each symbol is weak here, so that a simulated function elsewhere replaces it.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HOOK(name, suffix, version, ...) \
  ENTRY(name##suffix##_id, #name, #name #suffix, version, false)
#define HOOK_PT(name, suffix, version, count, handler, per_thread)                                \
  ENTRY(name##suffix##_id, #name, #name #suffix, version, false)                                  \
  ENTRY(name##suffix##per_thread##_id, #name, #name #suffix #per_thread, std::max(version, 7000), \
        true)
#define LOOKUP_HOOK(name, suffix, version, ...) \
  ENTRY(name##suffix##_id, #name, #name #suffix, version, false)

// A harmless function has no stand-in, so its address is null unless it is simulated.
#define KNOWN(name, suffix, version) \
  [[gnu::weak]] CUresult name##suffix##_known() asm(#name #suffix);
#define ENTRY(id, name, symbol, version, per_thread) \
  [[gnu::weak]] CUresult id() asm(symbol);           \
  CUresult id() { return stand_in(symbol); }
#include "tools/sim/functions.def"
#undef ENTRY
#undef KNOWN

namespace gpusim {

void* find_function(std::string_view name, int version, bool per_thread) {
#define ENTRY(id, base, symbol, since, variant) {base, since, variant, id},
#define KNOWN(base, suffix, since) {#base, since, false, base##suffix##_known},
  static const std::vector<Function> functions{
#include "tools/sim/functions.def"
  };
  // NOLINTEND(bugprone-macro-parentheses)
  const Function* best = nullptr;
  for (const Function& each : functions) {
    if (each.name != name || each.version > version || (each.per_thread && !per_thread)) continue;
    if (best == nullptr ||
        std::pair(each.per_thread, each.version) > std::pair(best->per_thread, best->version)) {
      best = &each;
    }
  }
  return best == nullptr ? nullptr : reinterpret_cast<void*>(best->address);
}

}  // namespace gpusim
