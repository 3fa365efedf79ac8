#include "core/trace/writer.h"

#include "core/base/units.h"
#include "core/os/output.h"

namespace gpumem {
namespace {

constexpr size_t kRoomForEnding = 16;

}  // namespace

TraceWriter::TraceWriter(int descriptor, std::string path, size_t most_bytes, size_t most_waiting)
    : file_(descriptor),
      path_(std::move(path)),
      frame_bytes_(std::min(256 * kKiB, most_bytes / 8)),
      most_waiting_(most_waiting),
      waiting_{TraceEncoder::file_header()},
      waiting_bytes_(waiting_.front().size()),
      room_(excess(most_bytes, waiting_bytes_ + kRoomForEnding)) {}

void TraceWriter::queue(std::string frame) {
  const Lock lock(lock_);
  if (has_ended()) return;
  const size_t bytes = frame.size();
  if (bytes > room_ || waiting_bytes_ + bytes > most_waiting_) {
    ending_ = bytes > room_ ? TraceEnding::kSizeCap : TraceEnding::kFellBehind;
    has_ended_ = true;
    return;
  }
  waiting_.push_back(std::move(frame));
  room_ -= bytes;
  waiting_bytes_ += bytes;
}

void TraceWriter::end(TraceEnding ending) noexcept {
  const Lock lock(lock_);
  if (!has_ended_.exchange(true)) ending_ = ending;
}

void TraceWriter::write_queued() {
  const Lock writing(writing_);
  std::deque<std::string> frames;
  std::optional<TraceEnding> ending;
  {
    const Lock lock(lock_);
    frames.swap(waiting_);
    ending = std::exchange(ending_, std::nullopt);
  }
  for (; !frames.empty(); frames.pop_front()) {
    write(frames.front());
    const Lock lock(lock_);
    waiting_bytes_ -= frames.front().size();
  }
  if (!ending) return;
  TraceEncoder last;
  last.add(*ending);
  write(last.take_frame());
  if (ending == TraceEnding::kSizeCap) stop("it has reached GPUMEM_TRACE_MAX");
  if (ending == TraceEnding::kFellBehind) stop("the disk does not keep up");
  if (ending == TraceEnding::kNoMemory) stop("the host is out of memory");
}

void TraceWriter::write(std::string_view bytes) {
  if (is_closed_) return;
  if (const int error = write_without_signals(file_.get(), bytes)) stop(error_text(error));
}

void TraceWriter::stop(const std::string& reason) {
  has_ended_ = true;
  if (std::exchange(is_closed_, true)) return;
  warn("the trace " + path_ + " stops here: " + reason + ". The program goes on.");
}

}  // namespace gpumem
