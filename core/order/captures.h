// Which stream captures are open, and which calls they rule out.
#pragma once

#include <array>
#include <bitset>
#include <thread>
#include <vector>

#include "core/base/gate.h"
#include "core/driver/driver.h"

namespace gpumem {

// A call on a whole context ends any capture that one of its streams is in. So gpumem makes such
// calls inside the device's gate, which a capture closes before it begins or spreads there.
//
// Invariant: a gate is closed once for each capture that has reached its device, and count_ is the
// number of captures. Both count one more after assume_open_for_good(). mutex_ guards the list.
class Captures {
 public:
  Gate& gate(CUdevice device) { return gates_[device]; }
  bool any_open() const { return count_ != 0; }

  // Whether the driver might refuse the calling thread a cudaMalloc or a cudaFree, on any device.
  bool may_forbid_caller() { return any_open() && find_forbidding(); }

  // Whether a capture is open that lets it. This also asks for the thread's own mode.
  bool permit_caller();

  CUresult begin(CUstream stream, CUdevice device, CUstreamCaptureMode mode, Forward begin_capture);

  // For a wait for an event, by which a stream of any device can join a capture.
  CUresult maybe_join(CUstream stream, CUdevice device, Forward wait_for_event);

  // For a call that may end the stream's capture. A failed one may have ended it or not.
  CUresult end(CUstream stream, Forward end_capture);

  void context_gone(CUcontext context);
  void thread_ended();

  // Captures may begin unseen from now on.
  void assume_open_for_good();

 private:
  struct Origin {
    CUstream stream = nullptr;
    CUcontext context = nullptr;
    std::thread::id thread;  // For a per-thread stream.
    bool operator==(const Origin&) const = default;
  };
  struct Capture {
    Origin origin;
    CUstreamCaptureMode mode;
    std::thread::id thread;
    std::bitset<kMostDevices> devices;
    uint64_t number = 0;
  };

  static Origin origin_of(CUstream stream);
  bool find_forbidding();
  uint64_t number_of(const Origin& origin);  // 0 if it has no capture.
  void forget_if(FunctionRef<bool(const Capture&)> ended);

  std::atomic<int> count_{0};
  std::atomic<bool> unseen_{false};
  std::array<Gate, kMostDevices> gates_;
  Mutex<Rank::kLeaf> mutex_;
  std::vector<Capture> open_ GUARDED_BY(mutex_);
  uint64_t begun_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpumem
