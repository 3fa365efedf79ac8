#include "core/order/own_streams.h"

#include "core/driver/scopes.h"

namespace gpumem {
namespace {

bool destroy_if_finished(CUstream stream) {
  return driver.cuStreamQuery(stream) == CUDA_SUCCESS &&
         driver.cuStreamSynchronize(stream) == CUDA_SUCCESS &&
         driver.cuStreamDestroy(stream) == CUDA_SUCCESS;
}

size_t free_on_card() {
  size_t free = 0;
  size_t total = 0;
  driver.cuMemGetInfo(&free, &total);
  return free;
}

}  // namespace

// Notes whether the driver took a page of the card for the stream. It keeps that page for later
// streams, so on plain CUDA the program's next stream would have taken it.
CUresult OwnStreams::create(CUstream& stream) {
  const ContextScope scope(source_.context);
  const size_t before = free_on_card();
  GPUMEM_TRY(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  if (before == free_on_card() + kDriverPage) streams_before_page_is_used_ = 1;
  return CUDA_SUCCESS;
}

void OwnStreams::note_programs_stream(bool is_made) {
  for (int left = streams_before_page_is_used_;
       left > 0 &&
       !streams_before_page_is_used_.compare_exchange_weak(left, left + (is_made ? -1 : 1));) {
  }
}

CUstream OwnStreams::Borrowed::from(OwnStreams& owner) {
  if (std::exchange(owner_, &owner) == nullptr && alive_.emplace(owner.source_.lifetime)) {
    {
      const Lock lock(owner.mutex_);
      if (!owner.unfinished_.empty())
        held_.splice(held_.end(), owner.unfinished_, owner.unfinished_.begin());
    }
    if (held_.empty() && owner.create(held_.emplace_back()) != CUDA_SUCCESS) held_.clear();
  }
  return held_.empty() ? nullptr : held_.front();
}

OwnStreams::Borrowed::~Borrowed() {
  if (held_.empty()) return;
  const ContextScope scope(owner_->source_.context);
  const RelaxedCapture relaxed;
  if (!must_keep_ && destroy_if_finished(held_.front())) return;
  const Lock lock(owner_->mutex_);
  owner_->unfinished_.splice(owner_->unfinished_.end(), held_);
}

CUresult OwnStreams::work_stream(CUstream& stream) {
  const Lock lock(mutex_);
  if (work_stream_ == nullptr) {
    const ContextScope scope(source_.context);
    GPUMEM_TRY(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    work_stream_ = stream;
  }
  stream = work_stream_;
  return CUDA_SUCCESS;
}

void OwnStreams::start_callback_thread() {
  if (has_callback_thread_) return;
  const ContextScope scope(source_.context);
  const RelaxedCapture relaxed;
  // Not work_stream(), whose waits would then be behind the program's callbacks.
  CUstream stream = nullptr;
  if (create(stream) != CUDA_SUCCESS) return;
  const CUhostFn nothing = [](void* /*data*/) {};
  if (driver.cuLaunchHostFunc(stream, nothing, nullptr) == CUDA_SUCCESS)
    has_callback_thread_ = true;
  driver.cuStreamDestroy(stream);
}

void OwnStreams::note_free(CUstream stream) {
  const Lock lock(mutex_);
  with_frees_.insert(stream);
}

bool OwnStreams::adopt(CUstream stream, bool can_wait) {
  const Lock lock(mutex_);
  // Destroying a stream ends its capture or returns a fault, which cannot be put off.
  if (with_frees_.erase(stream) == 0 || !can_wait) return false;
  adopted_.push_back(stream);
  return true;
}

void OwnStreams::destroy_finished() {
  const Gate::Pass alive(source_.lifetime);
  if (!alive) return;
  std::list<CUstream> streams;
  {
    const Lock lock(mutex_);
    streams.swap(adopted_);
  }
  if (streams.empty()) return;
  const ContextScope scope(source_.context);
  const RelaxedCapture relaxed;
  streams.remove_if(destroy_if_finished);
  const Lock lock(mutex_);
  adopted_.splice(adopted_.begin(), streams);
}

void OwnStreams::clear() {
  const Lock lock(mutex_);
  has_callback_thread_ = false;
  streams_before_page_is_used_ = 0;
  work_stream_ = nullptr;
  unfinished_.clear();
  with_frees_.clear();
  adopted_.clear();
}

}  // namespace gpumem
