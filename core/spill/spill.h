// GPUMEM_SPILL: what goes to the host when the card is full, and when it comes back.
#pragma once

#include "core/reclaim/rescue.h"
#include "core/spill/device_spill.h"

namespace gpumem {

// A spilled block is an arena's, and some of the chunks under it are host pages. To move one,
// its addresses are unmapped for a moment. So with the setting on, every hooked call runs inside
// the gate `calls_`, and a move happens only while that is closed and empty, and every context is
// idle. mutex_ keeps two threads from making one device's object.
class Spill {
 public:
  Spill(const Settings& settings, Ordering& ordering, Registry& registry, Reclaimer& reclaimer,
        Observer* observer)
      : settings_(settings),
        ordering_(ordering),
        registry_(registry),
        reclaimer_(reclaimer),
        observer_(observer),
        pages_(settings.spill) {}

  bool is_on() const { return settings_.spill > 0; }
  DeviceSpill& of(Device& device);

  // For `bytes` that the card has refused. All idle memory goes back first, and then `attempt` may
  // use the overflow. `pool_may_retry`: a framework's pool, if one is calling, has not failed yet.
  CUresult serve(Device& device, size_t bytes, bool pool_may_retry,
                 FunctionRef<CUresult(Overflow&)> attempt);

  // Whether serve() gave this result because the host has no more to give, so that the card's last
  // bytes may be used after all.
  bool should_use_headroom(Device& device, size_t bytes, CUresult result, bool pool_may_retry);

  // Once PyTorch has run out, its large segments come from the arena even if they fit. The pages
  // that it seldom hands out can then change places with busy ones on the host.
  bool wants_movable(Device& device, size_t bytes);
  void note_tensor(Device& device, Address address, int64_t change);

  // The program exports memory for IPC or RDMA, so what fits must stay as and where it is.
  void note_sharing() { is_sharing_ = true; }
  bool is_sharing() const { return is_sharing_; }

  // For cudaFree of a block from a context's spill pool, which goes back as another's would.
  void after_free(Device& device, Span block);

  // Runs one of the program's calls, and if that has waited may move spilled memory.
  CUresult around(Forward call);

  // Releases host pages that have lain unused, or with `all` any that are idle.
  void tidy(bool all = false);

 private:
  [[gnu::tls_model("initial-exec")]] static inline thread_local bool is_inside = false;

  bool lets_failure_through(bool pool_may_retry) const;
  // A graph uses its memory without making tensors, so that would look idle.
  bool may_exchange() const { return !is_sharing_ && !ordering_.activity.has_graphs(); }
  void move_if_idle(DeviceSpill& spill);
  void with_own_stream(Device& device, FunctionRef<void(CUstream)> move);
  void bring_back(DeviceSpill& spill, Time deadline);
  void exchange(DeviceSpill& spill, Time deadline);

  const Settings& settings_;
  Ordering& ordering_;
  Registry& registry_;
  Reclaimer& reclaimer_;
  Observer* const observer_;
  HostPages pages_;
  StableList<DeviceSpill> devices_;
  Mutex<Rank::kLeaf> mutex_;
  Gate calls_;
  Relaxed<Duration::rep> next_move_;
  std::atomic<bool> is_sharing_{false};
};

}  // namespace gpumem
