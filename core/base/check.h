// Checks of gpumem's own invariants. One that fails is a fault in gpumem, and ends the process.
#pragma once

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace gpumem {

// Debug and sanitizer builds also make the checks that cost time.
#ifdef GPUMEM_CHECKED
inline constexpr bool kCheckedBuild = true;
#else
inline constexpr bool kCheckedBuild = false;
#endif

// Whether a checked build should check every invariant after this call. That walks all idle blocks,
// so it comes after each of the first calls, and then at intervals that grow with their number.
inline bool full_check_is_due() {
  if (!kCheckedBuild) return false;
  static constinit std::atomic<size_t> calls{0};
  const size_t call = calls.fetch_add(1, std::memory_order_relaxed);
  return call % (call / 256 + 1) == 0;
}

[[noreturn, gnu::cold]] inline void check_failed(const char* condition, const char* file,
                                                 int line) {
  std::fprintf(stderr, "gpumem: internal error: %s:%d: %s\n", file, line, condition);
  std::abort();
}

}  // namespace gpumem

#define CHECK(condition) \
  ((condition) ? void() : ::gpumem::check_failed(#condition, __FILE__, __LINE__))
#define DEBUG_CHECK(condition) (::gpumem::kCheckedBuild ? CHECK(condition) : void())
