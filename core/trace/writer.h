// A trace on its way to disk. Whatever goes wrong stops the trace with one warning, and no more.
#pragma once

#include "core/os/descriptor.h"
#include "core/trace/encoder.h"

namespace gpumem {

// Not thread-safe.
class TraceWriter {
 public:
  // Takes over the descriptor.
  TraceWriter(int descriptor, std::string path, size_t most_bytes);

  template <typename... Parts>
  void add(const Parts&... parts) {
    if (stopped_) return;
    encoder_.add(parts...);
    if (encoder_.pending_bytes() >= frame_bytes_) flush();
  }

  void flush();
  void finish();
  void close_in_child() const { file_.close(); }

 private:
  void write(std::string_view bytes);
  void stop(const std::string& reason);

  Descriptor file_;
  const std::string path_;
  size_t room_;
  const size_t frame_bytes_;
  bool stopped_ = false;
  TraceEncoder encoder_;
};

}  // namespace gpumem
