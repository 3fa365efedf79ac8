// Times for events, good to about a microsecond.
#pragma once

#include <cstdint>

#include "core/base/time.h"

namespace gpumem {

// Reading the real clock drains the processor's pipeline, and costs as much as the rest of an
// event. So a thread's burst of events shares one reading, for as long as the cycle counter allows.
inline Time event_time() {
#ifdef __x86_64__
  constexpr uint64_t kCyclesForOneReading = 2048;
  [[gnu::tls_model("initial-exec")]] static constinit thread_local Time reading{};
  [[gnu::tls_model("initial-exec")]] static constinit thread_local uint64_t cycles_at_reading = 0;
  const uint64_t cycles = __builtin_ia32_rdtsc();
  if (cycles - cycles_at_reading < kCyclesForOneReading) return reading;
  cycles_at_reading = cycles;
  return reading = now();
#else
  return now();
#endif
}

}  // namespace gpumem
