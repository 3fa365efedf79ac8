// One thing that the program did, as the pools tell it and a trace stores it.
#pragma once

#include <cstdint>
#include <string>

#include "core/model/labels.h"

namespace gpumem {

// In place of a device's ordinal.
inline constexpr uint32_t kPinnedHost = 256;

// In place of a stream's handle. The other two are CUDA's own values.
inline constexpr uint64_t kNoStream = 0;
inline constexpr uint64_t kLegacyStream = 1;
inline constexpr uint64_t kPerThreadStream = 2;

// The numbers are in files. Those up to kMark are events.
enum class Record : uint8_t {
  kAllocate = 1,
  kFree = 2,
  kFailure = 3,
  kRestore = 4,  // The free before it failed.
  kDrop = 5,     // Freed with its context.
  kWait = 6,     // For a stream, or with kNoStream for the device.
  kStreamEnd = 7,
  kHeld = 8,
  kMark = 9,  // Its name follows.
  kProcess = 16,
  kDevice = 17,
  kSite = 18,
  kEnd = 19,
  kNote = 20,
  kModule = 21,
  kFrame = 22,
};

struct Event {
  Record kind = Record::kAllocate;
  Call call = Call::kMalloc;
  uint64_t nanoseconds = 0;  // Since the recording began.
  uint64_t thread = 0;
  uint32_t device = 0;
  uint32_t site = 0;  // 0 is none.
  uint64_t stream = kNoStream;
  uint64_t address = 0;
  uint64_t bytes = 0;
};

inline bool begins_block(const Event& event) {
  return event.kind == Record::kAllocate || event.kind == Record::kRestore;
}
inline bool ends_block(const Event& event) {
  return event.kind == Record::kFree || event.kind == Record::kDrop;
}

struct TracedDevice {
  uint64_t total_bytes = 0;
  std::string name;
  std::string uuid;
};

}  // namespace gpumem
