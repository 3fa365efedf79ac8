#include "core/runtime/runtime.h"

#include <unistd.h>

#include "core/driver/support.h"
#include "core/os/output.h"

namespace gpumem {
namespace {

size_t host_memory() { return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize(); }

void thread_ended(void* /*runtime*/) {
  Runtime* active = active_runtime;
  if (active == nullptr) return;
  LaunchGate::give_up_flag();
  active->streams.thread_ended();
  active->order.captures.thread_ended();
}

}  // namespace

Runtime::Runtime(Settings chosen, std::optional<Unwinder> unwinder)
    : settings(std::move(chosen)),
      pinned(host_memory()),
      recorder(make_recorder(settings, unwinder)) {
  pthread_key_create(&thread_key_, thread_ended);
  if (!settings.use_pool || settings.limit || settings.fill != Fill::kOff) leave_fast_path();
  if (recorder) detours_ |= kRecorder;
}

Device* Runtime::device(CUdevice ordinal) {
  if (ordinal < 0 || ordinal >= kMostDevices) return nullptr;
  if (Device* known = by_ordinal_[ordinal]) return known;
  const Lock lock(devices_mutex_);
  int count = 0;
  if (by_ordinal_[ordinal] == nullptr && driver.cuDeviceGetCount(&count) == CUDA_SUCCESS &&
      ordinal < count) {
    by_ordinal_[ordinal] = &devices_.emplace_front(*this, DeviceProperties::of(ordinal));
  }
  return by_ordinal_[ordinal];
}

Context* Runtime::known_context(CUcontext handle) const {
  Context* found = nullptr;
  for_each_context([&](Context& each) { found = each.handle() == handle ? &each : found; });
  return found;
}

Context* Runtime::context(CUcontext handle, Context::Origin origin) {
  if (handle == nullptr) return nullptr;
  if (Context* known = known_context(handle)) return known;
  Context* opened = open_context(handle, origin);
  order.skipped_waits.complete();
  return opened;
}

Context* Runtime::open_context(CUcontext handle, Context::Origin origin) {
  const Lock lock(contexts_mutex_);
  if (Context* known = known_context(handle)) return known;
  // A primary context that was reset keeps its handle, and stays current; this call can tell.
  unsigned version = 0;
  if (driver.cuCtxGetApiVersion(handle, &version) != CUDA_SUCCESS) return nullptr;
  const ContextScope scope(handle);
  CUdevice ordinal = 0;
  if (driver.cuCtxGetDevice(&ordinal) != CUDA_SUCCESS) return nullptr;
  Device* owner = device(ordinal);
  if (owner == nullptr) return nullptr;
  const ParsedSettings checked{settings, unsupported(settings, owner->properties), {}};
  if (!checked.errors.empty()) refuse(checked.refusal());
  if (owner->prepare_backend() != CUDA_SUCCESS) return nullptr;
  if (!owner->properties.has_vmm || !owner->properties.has_pools) leave_fast_path();

  Context* context = nullptr;
  for (Context& each : owner->contexts) context = each.handle() == nullptr ? &each : context;
  if (context == nullptr) context = &owner->contexts.emplace_front(*this, *owner);
  if (++open_contexts_ > 1) order.skipped_waits.forbid();
  context->origin = origin;
  context->fences.open(handle);
  const DeviceProperties& card = owner->properties;
  if (recorder) recorder->describe(ordinal, {card.total_bytes, card.name, card.uuid_text()});
  housekeeper.start();
  publisher.start();
  return context;
}

void Runtime::context_gone(Context& context) {
  streams.context_gone(context);
  order.captures.context_gone(context.handle());
  for_each_context([&](Context& each) { each.set_peer(context, false); });
  context.clear();
  const Lock lock(contexts_mutex_);
  context.fences.close();
  if (open_contexts_-- > 1) order.skipped_waits.allow();
}

Device* Runtime::arena_holding(Address address) const {
  for (Device& device : devices_) {
    if (device.arena.contains(address)) return &device;
  }
  return nullptr;
}

}  // namespace gpumem
