// NVTX ranges and marks in the domain "gpumem". With no profiler, each costs one load.
#pragma once

#include <atomic>

namespace gpumem {

// Null unless a profiler listens.
inline constinit std::atomic<void*> profiler_domain{nullptr};

// Takes the loader's lock.
void connect_profiler();

void mark_for_profiler(const char* name);

class ProfilerRange {
 public:
  // A null name makes no range.
  explicit ProfilerRange(const char* name) : open_(profiler_domain != nullptr && name != nullptr) {
    if (open_) push(name);
  }
  ~ProfilerRange() {
    if (open_) pop();
  }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;

 private:
  static void push(const char* name);
  static void pop();

  const bool open_;
};

}  // namespace gpumem
