// Checks of gpumem's own invariants. One that fails is a fault in gpumem, and ends the process.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace gpumem {

// Debug and sanitizer builds also make the checks that cost time.
#ifdef GPUMEM_CHECKED
inline constexpr bool kCheckedBuild = true;
#else
inline constexpr bool kCheckedBuild = false;
#endif

[[noreturn, gnu::cold]] inline void check_failed(const char* condition, const char* file,
                                                 int line) {
  std::fprintf(stderr, "gpumem: internal error: %s:%d: %s\n", file, line, condition);
  std::abort();
}

}  // namespace gpumem

#define CHECK(condition) \
  ((condition) ? void() : ::gpumem::check_failed(#condition, __FILE__, __LINE__))
#define DEBUG_CHECK(condition) (::gpumem::kCheckedBuild ? CHECK(condition) : void())
