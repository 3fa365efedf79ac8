// Times for events, good to about a microsecond. Not thread-safe.
#pragma once

#include <cstdint>

#include "core/base/time.h"

namespace gpumem {

// Reading the real clock drains the processor's pipeline, and costs as much as the rest of an
// event. So a burst of events shares one reading, for as long as the cycle counter allows.
class EventClock {
 public:
  uint64_t nanoseconds() {
#ifdef __x86_64__
    const uint64_t cycles = __builtin_ia32_rdtsc();
    if (cycles - cycles_at_reading_ < kCyclesForOneReading) return reading_;
    cycles_at_reading_ = cycles;
#endif
    return reading_ = (now() - started_).count();
  }

 private:
  static constexpr uint64_t kCyclesForOneReading = 2048;

  const Time started_ = now();
  uint64_t reading_ = 0;
  [[maybe_unused]] uint64_t cycles_at_reading_ = 0;
};

}  // namespace gpumem
