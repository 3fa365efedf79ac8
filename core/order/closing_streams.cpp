#include "core/order/closing_streams.h"

#include "core/driver/scopes.h"

namespace gpumem {

void ClosingStreams::note_free(CUstream stream) {
  const Lock lock(mutex_);
  with_frees_.insert(stream);
}

bool ClosingStreams::adopt(CUstream stream, bool capturing) {
  const Lock lock(mutex_);
  // Destroying a stream ends its capture, which cannot be put off.
  if (with_frees_.erase(stream) == 0 || capturing) return false;
  adopted_.push_back(stream);
  return true;
}

void ClosingStreams::destroy_finished() {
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

void ClosingStreams::clear() {
  const Lock lock(mutex_);
  with_frees_.clear();
  adopted_.clear();
}

}  // namespace gpumem
