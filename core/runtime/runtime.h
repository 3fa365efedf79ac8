// Everything that gpumem keeps for the process. It exists from the first use of CUDA until the end.
#pragma once

#include <pthread.h>

#include <array>

#include "core/driver/scopes.h"
#include "core/observe/recorder.h"
#include "core/runtime/device.h"
#include "core/runtime/housekeeper.h"
#include "core/runtime/publisher.h"
#include "core/runtime/stream_table.h"

namespace gpumem {

class Runtime {
 public:
  Runtime(Settings chosen, std::optional<Unwinder> unwinder);

  // Made on first use. Null for an ordinal that is not a device's.
  Device* device(CUdevice ordinal);
  Device& device_of(const Block& block) { return *by_ordinal_[block.device].load(); }
  const StableList<Device>& devices() const { return devices_; }

  // Made on first use. Null if the handle is not a living context's.
  Context* context(CUcontext handle, Context::Origin origin = Context::Origin::kPrimary);
  Context* known_context(CUcontext handle) const;
  Context* current_context() {
    CUcontext handle = current_context_handle();
    if (handle == nullptr) return nullptr;
    return last_context != nullptr && last_context->handle() == handle
               ? last_context
               : last_context = context(handle);
  }
  void context_gone(Context& context);

  template <typename Visit>
  void for_each_context(Visit visit) const {
    for (Device& device : devices_) {
      for (Context& context : device.contexts) {
        if (context.handle() != nullptr) visit(context);
      }
    }
  }

  Device* arena_holding(Address address) const;

  // Whether async calls need more than their stream's heap, and what the caller has `handled`.
  enum Detour : unsigned { kNoDetour = 0, kRecorder = 1, kOther = 2 };
  bool off_fast_path(Detour handled) const {
    return detours_.load(std::memory_order_relaxed) != handled || order.captures.any_open();
  }
  void leave_fast_path() { detours_ |= kOther; }

  // Once a kernel has faulted, each call first asks the driver whether its context still works.
  bool faulted() const { return faulted_; }
  void note_fault() {
    faulted_ = true;
    leave_fast_path();
  }

  // Has the calling thread's stream, capture and flag at the launch gate given up when it ends.
  void watch_thread_end() const { pthread_setspecific(thread_key_, this); }

  const Settings settings;
  const Time started = now();
  std::atomic<bool> pooling_stopped{false};  // See bypass.h.
  Ordering order;
  BlockTable table;
  StreamTable streams;
  Account pinned;
  Housekeeper housekeeper;
  const std::unique_ptr<Recorder> recorder;  // Null unless call sites or a trace are wanted.
  Publisher publisher{settings};

 private:
  [[gnu::tls_model("initial-exec")]] static inline thread_local Context* last_context = nullptr;

  Context* open_context(CUcontext handle, Context::Origin origin);

  std::atomic<unsigned> detours_{kNoDetour};
  std::atomic<bool> faulted_{false};
  pthread_key_t thread_key_{};
  StableList<Device> devices_;
  std::array<std::atomic<Device*>, kMostDevices> by_ordinal_{};
  Mutex<Rank::kDevices> devices_mutex_;
  Mutex<Rank::kContexts> contexts_mutex_;
  int open_contexts_ GUARDED_BY(contexts_mutex_) = 0;
};

// Null before the driver has started, and in a process where gpumem stands aside.
inline constinit std::atomic<Runtime*> active_runtime{nullptr};

inline Runtime& runtime() { return *active_runtime.load(std::memory_order_acquire); }

}  // namespace gpumem
