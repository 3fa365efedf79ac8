#include "core/runtime/lifecycle.h"

#include "core/blocks/block_records.h"
#include "core/runtime/bookkeeping.h"
#include "core/runtime/out_of_memory.h"
#include "core/runtime/recording.h"
#include "core/runtime/trim.h"

namespace gpumem {
namespace {

// A new context can have an old one's handle, so none is made until an ended one is forgotten.
struct Lifecycle {
  Mutex<Rank::kLifecycle> mutex;
  // Of each primary context, by the program and by green contexts. Never more than the driver's own
  // count, so a release above 1 is not the last.
  std::array<int, kMostDevices> retains GUARDED_BY(mutex){};
  // Blocks in the driver's pool that a context left behind, and that need one to be freed.
  std::vector<Address> orphans GUARDED_BY(mutex);
};

Lifecycle& lifecycle() {
  static auto* state = new Lifecycle;
  return *state;
}

void free_orphans(Lifecycle& state) REQUIRES(state.mutex) {
  std::erase_if(state.orphans, [](Address each) { return driver.cuMemFree(each) == CUDA_SUCCESS; });
}

// The block is discharged, and its context's work has ended.
void drop(Lifecycle& state, Block* block) REQUIRES(state.mutex) {
  if (block->heap == Heap::kArenaWhole) return keep(block);
  if (block->heap == Heap::kBlockCache || block->heap == Heap::kPinnedCache) {
    return cache_of(*block).drop(block);
  }
  if (block->heap == Heap::kDriverPool) state.orphans.push_back(block->address);
  note_release(*block);
  runtime().table.erase(block);
  recycle_record(block);
}

enum class ContextEnd { kOnPurpose, kLastRelease };

void forget_context(Lifecycle& state, Context& context, ContextEnd ending) REQUIRES(state.mutex) {
  Runtime& process = runtime();
  Device& device = context.device;
  const auto owned = [&](const Block& block) {
    return !outlives_context(block.heap) && block.context == &context;
  };
  for (Block* block : process.table.claim_all(owned)) {
    Statistics& counters = account_of(*block).statistics;
    const bool reset = ending == ContextEnd::kOnPurpose;
    (reset ? counters.reset_blocks : counters.abandoned_blocks).add();
    (reset ? counters.reset_bytes : counters.abandoned_bytes).add(block->requested);
    record_drop(*block, reset);
    discharge(*block);
    drop(state, block);
  }
  // Arena bytes stay mapped, and may be pending on a stream of another context.
  device.pending.remove_if([&](Block* block) NO_LOCK_ANALYSIS {
    if (is_in_arena(block->heap) || !owned(*block)) return false;
    drop(state, block);
    return true;
  });
  for (StreamHeap& stream : device.arena.streams()) {
    if (stream.context() == &context.fences) stream.timeline()->forget_events();
  }
  process.context_gone(context);
  free_orphans(state);
  release_without_waiting(device);
}

// Runs a call that may end the context, with gpumem's own use of it suspended.
CUresult maybe_end(Lifecycle& state, Context* context, ContextEnd ending, Forward forward,
                   FunctionRef<bool(CUresult)> has_ended) REQUIRES(state.mutex) {
  if (context == nullptr) return forward();
  // No skipped wait can be completed while the context is suspended, so there may be none.
  SkippedWaits& skipped_waits = runtime().order.skipped_waits;
  skipped_waits.forbid();
  skipped_waits.complete();
  context->fences.suspend();
  const CUresult result = forward();
  if (has_ended(result)) {
    forget_context(state, *context, ending);
  } else {
    context->fences.resume();
  }
  skipped_waits.allow();
  return result;
}

bool succeeded(CUresult result) { return result == CUDA_SUCCESS; }

bool primary_is_inactive(CUdevice ordinal) {
  unsigned flags = 0;
  int active = 1;
  return driver.cuDevicePrimaryCtxGetState(ordinal, &flags, &active) == CUDA_SUCCESS && active == 0;
}

Context* primary_context(CUdevice ordinal) {
  Context* found = nullptr;
  runtime().for_each_context([&](Context& each) {
    if (each.device.properties.ordinal == ordinal && each.origin == Context::Origin::kPrimary) {
      found = &each;
    }
  });
  return found;
}

CUresult release_primary(Lifecycle& state, Forward forward, CUdevice ordinal)
    REQUIRES(state.mutex) {
  const auto maybe_last = [&](Forward release) REQUIRES(state.mutex) {
    return maybe_end(state, primary_context(ordinal), ContextEnd::kLastRelease, release,
                     [&](CUresult /*result*/) { return primary_is_inactive(ordinal); });
  };
  int& retains = state.retains[ordinal];
  retains = std::max(retains - 1, 0);
  if (retains == 0) return maybe_last(forward);
  // Libraries retain and release while other threads work, and must not wait for those.
  const CUresult result = forward();
  if (primary_is_inactive(ordinal)) maybe_last([] { return CUDA_SUCCESS; });
  return result;
}

CUresult make_context(Forward forward, CUcontext* handle, CUdevice ordinal,
                      Context::Origin origin) {
  Lifecycle& state = lifecycle();
  return retry_out_of_memory(runtime().device(ordinal), 0, [&] {
    const Lock lock(state.mutex);
    GPUMEM_TRY(forward());
    if (runtime().context(*handle, origin) == nullptr) return CUDA_SUCCESS;
    if (origin != Context::Origin::kCreated) ++state.retains[ordinal];
    if (!state.orphans.empty()) {
      const ContextScope scope(*handle);
      free_orphans(state);
      release_without_waiting(*runtime().device(ordinal));
    }
    return CUDA_SUCCESS;
  });
}

// cudaMalloc blocks from the arena or the driver's pool are not the context's in the driver's eyes.
CUresult open_pool_to(Device& owner, const Device& peer) {
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = peer.properties.ordinal;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  switch (&owner == &peer ? Backend::kNone : runtime().settings.backend()) {
    case Backend::kArena: return owner.arena.set_access(access);
    case Backend::kDriverPool: return driver.cuMemPoolSetAccess(owner.default_pool(), &access, 1);
    default: return CUDA_SUCCESS;
  }
}

}  // namespace

CUresult retain_primary_context(Forward forward, CUcontext* handle, CUdevice ordinal) {
  return make_context(forward, handle, ordinal, Context::Origin::kPrimary);
}

CUresult release_primary_context(Forward forward, CUdevice ordinal) {
  if (runtime().device(ordinal) == nullptr) return forward();
  Lifecycle& state = lifecycle();
  const Lock lock(state.mutex);
  return release_primary(state, forward, ordinal);
}

CUresult reset_primary_context(Forward forward, CUdevice ordinal) {
  if (runtime().device(ordinal) == nullptr) return forward();
  Lifecycle& state = lifecycle();
  const Lock lock(state.mutex);
  return maybe_end(
      state, primary_context(ordinal), ContextEnd::kOnPurpose, forward,
      [&](CUresult result) { return succeeded(result) || primary_is_inactive(ordinal); });
}

CUresult reset_and_release_primary_context(Forward forward, CUdevice ordinal) {
  const auto reset = [&]() NO_LOCK_ANALYSIS {
    int& retains = lifecycle().retains[ordinal];
    retains = std::max(retains - 1, 0);
    return forward();
  };
  return runtime().device(ordinal) == nullptr ? forward() : reset_primary_context(reset, ordinal);
}

CUresult set_context_flags(Forward forward) {
  GPUMEM_TRY(forward());
  runtime().for_each_context([](Context& context) { context.fences.read_flags(); });
  return CUDA_SUCCESS;
}

CUresult create_context(Forward forward, CUcontext* handle, CUdevice ordinal) {
  return make_context(forward, handle, ordinal, Context::Origin::kCreated);
}

CUresult destroy_context(Forward forward, CUcontext handle) {
  Lifecycle& state = lifecycle();
  const Lock lock(state.mutex);
  return maybe_end(state, runtime().known_context(handle), ContextEnd::kOnPurpose, forward,
                   [](CUresult result) { return succeeded(result); });
}

// It must be current, and stops being so if this was its last user.
CUresult detach_context(Forward forward, CUcontext handle) {
  Lifecycle& state = lifecycle();
  const Lock lock(state.mutex);
  return maybe_end(
      state, runtime().known_context(handle), ContextEnd::kOnPurpose, forward,
      [&](CUresult result) { return succeeded(result) && current_context_handle() != handle; });
}

CUresult create_green_context(Forward forward, CUgreenCtx* green, CUdevice ordinal) {
  runtime().order.skipped_waits.complete();
  CUcontext handle = nullptr;
  const auto create = [&] {
    GPUMEM_TRY(forward());
    driver.cuCtxFromGreenCtx(&handle, *green);
    return CUDA_SUCCESS;
  };
  return make_context(create, &handle, ordinal, Context::Origin::kGreen);
}

// A green context holds the primary one, so that may end with it.
CUresult destroy_green_context(Forward forward, CUgreenCtx green) {
  CUcontext handle = nullptr;
  driver.cuCtxFromGreenCtx(&handle, green);
  Context* context = runtime().known_context(handle);
  if (context == nullptr) return forward();
  context->wait_as_far_as_possible();  // Its work may outlive it.
  Lifecycle& state = lifecycle();
  const Lock lock(state.mutex);
  const auto destroy = [&]() NO_LOCK_ANALYSIS {
    return maybe_end(state, context, ContextEnd::kOnPurpose, forward,
                     [](CUresult result) { return succeeded(result); });
  };
  return release_primary(state, destroy, context->device.properties.ordinal);
}

CUresult enable_peer_access(Forward forward, CUcontext owner, unsigned /*flags*/) {
  Runtime& process = runtime();
  process.order.skipped_waits.complete();
  GPUMEM_TRY(retry_on_any_device(forward));
  Context* peer = process.current_context();
  Context* context = process.context(owner);
  if (peer == nullptr || context == nullptr) return CUDA_SUCCESS;
  context->set_peer(*peer, true);
  return retry_on_any_device([&] { return open_pool_to(context->device, peer->device); });
}

CUresult disable_peer_access(Forward forward, CUcontext owner) {
  GPUMEM_TRY(forward());
  Context* peer = runtime().current_context();
  Context* context = runtime().known_context(owner);
  if (peer != nullptr && context != nullptr) context->set_peer(*peer, false);
  return CUDA_SUCCESS;
}

}  // namespace gpumem
