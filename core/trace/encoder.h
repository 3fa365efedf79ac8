// Turns records into the frames of a trace. Not thread-safe.
#pragma once

#include "core/model/call_site.h"
#include "core/trace/format.h"

namespace gpumem {

class TraceEncoder {
 public:
  static std::string file_header();

  void add(const Event& event);
  void add(const Event& mark, std::string_view name);
  void add(const TracedProcess& process);
  void add(uint32_t ordinal, const TracedDevice& device);
  void add(const Stack& next_site);
  void add(std::string_view note);
  void add(TraceEnding ending);

  size_t pending_bytes() const { return used_ - kFrameHeaderBytes; }

  // All that was added since next_frame(), as one frame.
  std::string_view frame();
  void next_frame() { used_ = kFrameHeaderBytes; }

 private:
  char* room_for(size_t bytes) {
    if (used_ + bytes > frame_.size()) frame_.resize(2 * (used_ + bytes));
    return frame_.data() + used_;
  }
  void put(Record kind) { put(static_cast<uint64_t>(kind)); }
  void put(uint64_t number);
  void put(std::string_view text);

  std::string frame_ = std::string(kFrameHeaderBytes, '\0');
  size_t used_ = kFrameHeaderBytes;
  Event last_;
};

}  // namespace gpumem
