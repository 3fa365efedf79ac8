// The one clock for durations and deadlines.
#pragma once

#include <chrono>
#include <ctime>

namespace gpumem {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;

inline Time now() { return std::chrono::steady_clock::now(); }

// The same to a few milliseconds. Its differences are right on average.
inline Time coarse_now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return Time(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
}

// Since 1970, as files' times are.
inline Duration time_of_day() { return std::chrono::system_clock::now().time_since_epoch(); }

inline Duration duration_of(timespec time) {
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace gpumem
