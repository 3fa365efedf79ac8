#include "core/trace/writer.h"

#include "core/base/units.h"
#include "core/os/output.h"

namespace gpumem {
namespace {

constexpr size_t kRoomForEnding = 16;

}  // namespace

TraceWriter::TraceWriter(int descriptor, std::string path, size_t most_bytes)
    : file_(descriptor),
      path_(std::move(path)),
      room_(most_bytes),
      frame_bytes_(std::min(256 * kKiB, most_bytes / 8)) {
  write(TraceEncoder::file_header());
}

void TraceWriter::flush() {
  if (stopped_ || encoder_.pending_bytes() == 0) return;
  const bool fits = kFrameHeaderBytes + encoder_.pending_bytes() + kRoomForEnding <= room_;
  if (!fits) {
    encoder_.next_frame();
    encoder_.add(TraceEnding::kSizeCap);
  }
  write(encoder_.frame());
  encoder_.next_frame();
  if (!fits) stop("it has reached GPUMEM_TRACE_MAX");
}

void TraceWriter::finish() {
  add(TraceEnding::kExit);
  flush();
  stopped_ = true;
}

void TraceWriter::write(std::string_view bytes) {
  room_ = excess(room_, bytes.size());
  if (const int error = write_without_signals(file_.get(), bytes)) stop(error_text(error));
}

void TraceWriter::stop(const std::string& reason) {
  if (!stopped_) warn("the trace " + path_ + " stops here: " + reason + ". The program goes on.");
  stopped_ = true;
}

}  // namespace gpumem
