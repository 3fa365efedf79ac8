// What include/gpumem.h calls. Their names and types must never change.
#include "core/os/profiler.h"
#include "core/runtime/snapshot.h"
#include "core/runtime/trim.h"

namespace gpumem {
namespace {

template <typename Action>
size_t if_started(Action action) {
  try {
    Runtime* process = active_runtime;
    return process == nullptr ? 0 : action(*process);
  } catch (const std::exception&) {
    return 0;
  }
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" size_t gpumem_stats_json(char* buffer, size_t size) {
  const bool has_room = buffer != nullptr && size > 0;
  if (has_room) buffer[0] = '\0';
  return if_started([&](Runtime& process) {
    Report report = take_snapshot(process);
    report.resolve_sites();
    const std::string text = to_json_text(report);
    if (has_room) buffer[text.copy(buffer, size - 1)] = '\0';
    return text.size();
  });
}

extern "C" size_t gpumem_trim() { return if_started(release_on_request); }

extern "C" int gpumem_mark(const char* name) {
  return static_cast<int>(if_started([&](Runtime& process) {
    if (name == nullptr) return false;
    mark_for_profiler(name);
    return process.recorder != nullptr && process.recorder->mark(name);
  }));
}

#pragma GCC visibility pop

}  // namespace gpumem
