#include "core/order/own_streams.h"

#include "core/driver/scopes.h"

namespace gpumem {
namespace {

bool destroy_if_finished(CUstream stream) {
  return driver.cuStreamQuery(stream) == CUDA_SUCCESS &&
         driver.cuStreamSynchronize(stream) == CUDA_SUCCESS &&
         driver.cuStreamDestroy(stream) == CUDA_SUCCESS;
}

CUresult create_if_null(CUcontext context, CUstream& stream) {
  if (stream != nullptr) return CUDA_SUCCESS;
  const ContextScope scope(context);
  CUstream made = nullptr;
  GPUMEM_TRY(driver.cuStreamCreate(&made, CU_STREAM_NON_BLOCKING));
  stream = made;
  return CUDA_SUCCESS;
}

}  // namespace

void OwnStreams::create_all() {
  const Lock lock(mutex_);
  for (CUstream& stream : own_) create_if_null(source_.context, stream);
}

CUresult OwnStreams::get(Use use, CUstream& stream) {
  const Lock lock(mutex_);
  CUstream& own = own_[static_cast<size_t>(use)];
  GPUMEM_TRY(create_if_null(source_.context, own));
  stream = own;
  return CUDA_SUCCESS;
}

void OwnStreams::destroy_all() {
  const Lock lock(mutex_);
  for (CUstream& stream : own_) {
    if (stream != nullptr) driver.cuStreamDestroy(std::exchange(stream, nullptr));
  }
}

void OwnStreams::start_callback_thread() {
  if (has_callback_thread_) return;
  const ContextScope scope(source_.context);
  const RelaxedCapture relaxed;
  CUstream stream = nullptr;
  const CUhostFn nothing = [](void* /*data*/) {};
  if (get(Use::kCallback, stream) == CUDA_SUCCESS &&
      driver.cuLaunchHostFunc(stream, nothing, nullptr) == CUDA_SUCCESS)
    has_callback_thread_ = true;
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
  own_ = {};
  with_frees_.clear();
  adopted_.clear();
}

}  // namespace gpumem
