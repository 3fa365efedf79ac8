#include "core/order/own_streams.h"

#include "core/driver/scopes.h"

namespace gpumem {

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
  if (driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) return;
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
  streams.remove_if([](CUstream stream) {
    return driver.cuStreamQuery(stream) == CUDA_SUCCESS &&
           driver.cuStreamSynchronize(stream) == CUDA_SUCCESS &&
           driver.cuStreamDestroy(stream) == CUDA_SUCCESS;
  });
  const Lock lock(mutex_);
  adopted_.splice(adopted_.begin(), streams);
}

void OwnStreams::clear() {
  const Lock lock(mutex_);
  has_callback_thread_ = false;
  work_stream_ = nullptr;
  with_frees_.clear();
  adopted_.clear();
}

}  // namespace gpumem
