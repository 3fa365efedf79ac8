#include "core/registry/registry.h"

#include "core/driver/support.h"
#include "core/os/limits.h"
#include "core/os/output.h"
#include "core/settings/parser.h"

namespace gpumem {
namespace {

template <typename T>
T* find_first(const StableList<T>& list, auto matches) {
  for (T& each : list) {
    if (matches(each)) return &each;
  }
  return nullptr;
}

Bounds bounds_for_host(const Settings& settings) {
  Bounds bounds = bounds_for(settings);
  bounds.container = container_memory_bytes();
  return bounds;
}

}  // namespace

Registry::Registry(const Settings& settings, Ordering& ordering,
                   std::function<void(Context&)> on_context)
    : pinned(kPinnedHost, host_memory_bytes(), bounds_for_host(settings)),
      settings_(settings),
      ordering_(ordering),
      on_context_(std::move(on_context)),
      on_thread_end_([this] {
        const OwnSystemCalls own_calls;
        LaunchGate::give_up_flag();
        streams.thread_ended();
        ordering_.captures.thread_ended();
      }) {}

Device* Registry::device(CUdevice ordinal) {
  if (ordinal < 0 || ordinal >= kMostDevices) return nullptr;
  if (Device* known = by_ordinal_[ordinal]) return known;
  const Lock lock(devices_mutex_);
  int count = 0;
  if (by_ordinal_[ordinal] == nullptr && driver.cuDeviceGetCount(&count) == CUDA_SUCCESS &&
      ordinal < count) {
    by_ordinal_[ordinal] =
        &devices_.emplace_front(DeviceProperties::of(ordinal), settings_, table, ordering_);
  }
  return by_ordinal_[ordinal];
}

Device* Registry::holding(CUmemoryPool pool) const {
  if (pool == nullptr) return nullptr;
  Device* maker = find_first(devices_, [&](Device& each) { return each.has_own_pool(pool); });
  if (maker != nullptr) return maker;
  return find_first(devices_, [&](Device& each) { return each.default_pool() == pool; });
}

Arena* Registry::arena_for(CUmemoryPool pool) const {
  Device* device = holding(pool);
  return device != nullptr ? device->arena_for(pool) : nullptr;
}

Arena* Registry::arena_holding(Address address) const {
  for (const Device& device : devices_) {
    if (Arena* arena =
            find_first(device.arenas, [&](Arena& each) { return each.contains(address); }))
      return arena;
  }
  return nullptr;
}

Context* Registry::known_context(CUcontext handle) const {
  return find_first(contexts_,
                    [&](Context& each) { return handle != nullptr && each.handle() == handle; });
}

Context* Registry::context(CUcontext handle, Origin origin) {
  if (handle == nullptr) return nullptr;
  if (Context* known = known_context(handle)) return known;
  Context* opened = open_context(handle, origin);
  ordering_.skipped_waits.complete();
  return opened;
}

Context* Registry::open_context(CUcontext handle, Origin origin) {
  const Lock lock(contexts_mutex_);
  if (Context* known = known_context(handle)) return known;
  // A primary context that was reset keeps its handle, and stays current; this call can tell.
  unsigned version = 0;
  if (driver.cuCtxGetApiVersion(handle, &version) != CUDA_SUCCESS) return nullptr;
  const ContextScope scope(handle);
  CUdevice ordinal = 0;
  Device* owner = driver.cuCtxGetDevice(&ordinal) == CUDA_SUCCESS ? device(ordinal) : nullptr;
  if (owner == nullptr) return nullptr;
  const ParsedSettings checked{settings_, unsupported(settings_, owner->properties), {}};
  if (!checked.errors.empty()) refuse(checked.refusal());
  if (owner->driver_pool && !owner->has_had_context && !owner->arena.program_pool.has_threshold &&
      owner->driver_pool->raise_threshold() != CUDA_SUCCESS) {
    return nullptr;
  }
  owner->has_had_context = true;
  if (!owner->properties.has_vmm || !owner->properties.has_pools) ordering_.off_fast_path = true;

  const bool green = origin == Origin::kGreen;
  Context* context = find_first(contexts_, [&](Context& each) {
    return each.handle() == nullptr && &each.device == owner && each.is_green == green;
  });
  if (context == nullptr)
    context = &contexts_.emplace_front(*owner, green, pinned, settings_, ordering_);
  if (++open_contexts_ > 1) ordering_.skipped_waits.forbid();
  context->is_primary = origin == Origin::kPrimary;
  context->open(handle);
  if (!green && !settings_.forwards_all()) context->own_streams().create_all();
  on_context_(*context);
  return context;
}

std::vector<Context*> Registry::contexts(const Memory& memory) const {
  std::vector<Context*> living;
  for (Context& each : contexts_) {
    if (each.handle() != nullptr && (memory.on_host() || &each.device == &memory))
      living.push_back(&each);
  }
  return living;
}

void Registry::context_gone(Context& context) {
  context.device.pending.context_gone(context);
  for (Stream& stream : context.streams) stream.timeline.forget_events();
  streams.context_gone(context);
  events.forget_all();
  ordering_.captures.context_gone(context.handle());
  for (Context* other : contexts()) {
    other->set_peer(context, false);
    context.set_peer(*other, false);
  }
  context.malloc_pool->lose_idle();
  context.managed_cache.lose_idle();
  context.array_cache.lose_idle();
  for (Pool& cache : context.pinned_caches) cache.lose_idle();
  context.eviction_due = 0;
  const Lock lock(contexts_mutex_);
  context.close();
  if (open_contexts_-- > 1) ordering_.skipped_waits.allow();
}

Context* Registry::context_of(CUstream stream) {
  if (is_default_stream(stream)) return current_context();
  const Stream* known = streams.cached(stream);
  return known != nullptr ? known_context(known->context.handle())
                          : context(context_handle_of(stream));
}

Stream* Registry::find_or_open(CUstream stream) {
  if (!events.is_started()) events.start();
  if (Stream* known = known_stream(stream)) return known;
  Context* context = context_of(stream);
  if (context == nullptr) return nullptr;
  if (stream == CU_STREAM_PER_THREAD) {
    ordering_.implicit.note_blocking_stream();
    watch_thread_end();
  }
  return &streams.find_or_open(stream, *context);
}

void Registry::check_invariants() {
  for (Device& device : devices_) device.check_invariants();
  pinned.check_invariants();
}

}  // namespace gpumem
