#include "core/order/own_streams.h"

#include "core/driver/scopes.h"

namespace gpumem {
namespace {

constexpr size_t kSpareStreams = 3;
constexpr int kManyStreams = 16;

bool destroy_if_finished(CUstream stream) {
  return driver.cuStreamQuery(stream) == CUDA_SUCCESS &&
         driver.cuStreamSynchronize(stream) == CUDA_SUCCESS &&
         driver.cuStreamDestroy(stream) == CUDA_SUCCESS;
}

CUresult create(CUcontext context, CUstream& stream) {
  const ContextScope scope(context);
  return driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
}

}  // namespace

void OwnStreams::create_all() {
  CUstream stream = nullptr;
  if (work_stream(stream) != CUDA_SUCCESS) return;
  const Lock lock(mutex_);
  while (spare_.size() < kSpareStreams && create(source_.context, stream) == CUDA_SUCCESS)
    spare_.push_back(stream);
}

CUresult OwnStreams::work_stream(CUstream& stream) {
  const Lock lock(mutex_);
  if (work_stream_ == nullptr) {
    GPUMEM_TRY(create(source_.context, stream));
    work_stream_ = stream;
  }
  stream = work_stream_;
  return CUDA_SUCCESS;
}

void OwnStreams::note_programs_stream_made() {
  if (++programs_streams_ < kManyStreams) return;
  const Lock lock(mutex_);
  for (CUstream stream : std::exchange(spare_, {})) driver.cuStreamDestroy(stream);
}

void OwnStreams::destroy_work_stream() {
  const Lock lock(mutex_);
  if (work_stream_ != nullptr) driver.cuStreamDestroy(std::exchange(work_stream_, nullptr));
}

void OwnStreams::start_callback_thread() {
  if (has_callback_thread_) return;
  const ContextScope scope(source_.context);
  const RelaxedCapture relaxed;
  const Lock lock(mutex_);
  // Not the work stream, whose waits would then be behind the program's callbacks.
  CUstream stream = spare_.empty() ? nullptr : spare_.front();
  if (spare_.empty() && create(source_.context, stream) != CUDA_SUCCESS) return;
  const CUhostFn nothing = [](void* /*data*/) {};
  if (driver.cuLaunchHostFunc(stream, nothing, nullptr) == CUDA_SUCCESS)
    has_callback_thread_ = true;
  if (spare_.empty()) driver.cuStreamDestroy(stream);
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
  programs_streams_ = 0;
  work_stream_ = nullptr;
  spare_.clear();
  with_frees_.clear();
  adopted_.clear();
}

}  // namespace gpumem
