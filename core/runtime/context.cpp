#include "core/runtime/context.h"

#include "core/runtime/runtime.h"

namespace gpumem {

Context::Context(Runtime& runtime, Device& owner)
    : device(owner),
      fences(runtime.order, owner.properties.ordinal, owner.account.statistics),
      free_policy(runtime.settings.free_mode, runtime.order, fences),
      cache(owner.account, runtime.table, Heap::kBlockCache),
      legacy_stream(owner.arena.add_stream(fences)) {
  for (unsigned flags = 0; flags < kPinnedFlagSets; ++flags) {
    pinned_caches[flags] =
        std::make_unique<BlockCache>(runtime.pinned, runtime.table, Heap::kPinnedCache, flags);
  }
}

CUresult Context::own_stream(CUstream& stream) {
  const Lock lock(mutex_);
  if (own_stream_ == nullptr) {
    const ContextScope scope(handle());
    GPUMEM_TRY(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    own_stream_ = stream;
  }
  stream = own_stream_;
  return CUDA_SUCCESS;
}

void Context::start_callback_thread() {
  if (has_callback_thread_ || runtime().settings.backend() == Backend::kNone) return;
  const ContextScope scope(handle());
  const RelaxedCapture relaxed;
  // Not own_stream(), whose waits would then be behind the program's callbacks.
  CUstream stream = nullptr;
  if (driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) return;
  const CUhostFn nothing = [](void* /*data*/) {};
  if (driver.cuLaunchHostFunc(stream, nothing, nullptr) == CUDA_SUCCESS)
    has_callback_thread_ = true;
  driver.cuStreamDestroy(stream);
}

std::vector<Context*> Context::peers() {
  if (!has_peers()) return {};
  const Lock lock(mutex_);
  return peers_;
}

void Context::set_peer(Context& peer, bool has_access) {
  const Lock lock(mutex_);
  std::erase(peers_, &peer);
  if (has_access) peers_.push_back(&peer);
  has_peers_ = !peers_.empty();
}

void Context::wait_as_far_as_possible() {
  if (fences.wait() != kRefused) return;
  for (StreamHeap& stream : device.arena.streams()) {
    if (stream.context() == &fences) stream.timeline()->wait_for_latest();
  }
}

void Context::clear() {
  cache.drop_all();
  for (const auto& pinned : pinned_caches) pinned->drop_all();
  closing_streams.clear();
  eviction_due = 0;
  has_callback_thread_ = false;
  const Lock lock(mutex_);
  own_stream_ = nullptr;
  peers_.clear();
  has_peers_ = false;
}

}  // namespace gpumem
