#include "core/order/captures.h"

#include <algorithm>

#include "core/driver/scopes.h"

namespace gpumem {

CUresult Captures::begin(CUstream stream, CUdevice device, CUstreamCaptureMode mode,
                         Forward begin_capture) {
  Capture capture{origin_of(stream), mode, std::this_thread::get_id(), {}};
  capture.devices.set(device);
  uint64_t number = 0;
  {
    const Lock lock(mutex_);
    number = capture.number = ++begun_;
    open_.push_back(capture);
    ++count_;
    gates_[device].close_without_waiting();
  }
  gates_[device].wait_until_empty();
  const CUresult result = begin_capture();
  if (result != CUDA_SUCCESS) forget_if([&](const Capture& each) { return each.number == number; });
  return result;
}

// The driver does not say which capture an event is in, so the stream counts as in all of them.
CUresult Captures::maybe_join(CUstream stream, CUdevice device, Forward wait_for_event) {
  Gate& gate = gates_[device];
  gate.close();
  const CUresult result = wait_for_event();
  if (is_capturing(stream)) {
    const Lock lock(mutex_);
    for (Capture& capture : open_) {
      if (!capture.devices.test(device)) gate.close_without_waiting();
      capture.devices.set(device);
    }
  }
  gate.open();
  return result;
}

CUresult Captures::end(CUstream stream, Forward end_capture) {
  // Found first: once a stream is destroyed, its handle may be another's, with a capture of its
  // own.
  const uint64_t number = any_open() ? number_of(origin_of(stream)) : 0;
  const CUresult result = end_capture();
  if (number != 0 && (result == CUDA_SUCCESS || !is_capturing(stream))) {
    forget_if([&](const Capture& each) { return each.number == number; });
  }
  return result;
}

void Captures::context_gone(CUcontext context) {
  forget_if([&](const Capture& each) { return each.origin.context == context; });
}

void Captures::thread_ended() {
  forget_if([](const Capture& each) { return each.origin.thread == std::this_thread::get_id(); });
}

void Captures::assume_open_for_good() {
  unseen_ = true;
  ++count_;
  for (Gate& gate : gates_) gate.close();
}

Captures::Origin Captures::origin_of(CUstream stream) {
  Origin origin{stream, context_handle_of(stream), {}};
  if (stream == CU_STREAM_PER_THREAD) origin.thread = std::this_thread::get_id();
  return origin;
}

bool Captures::permit_caller() {
  return any_open() && !unseen_ &&
         (RelaxedCapture().mode_before() == CU_STREAM_CAPTURE_MODE_RELAXED || !find_forbidding());
}

bool Captures::find_forbidding() {
  const Lock lock(mutex_);
  return unseen_ || std::any_of(open_.begin(), open_.end(), [](const Capture& each) {
           return each.mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
                  (each.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                   each.thread == std::this_thread::get_id());
         });
}

// The latest: an earlier one on the same handle has ended, and its thread is about to say so.
uint64_t Captures::number_of(const Origin& origin) {
  const Lock lock(mutex_);
  uint64_t number = 0;
  for (const Capture& each : open_) number = each.origin == origin ? each.number : number;
  return number;
}

void Captures::forget_if(FunctionRef<bool(const Capture&)> ended) {
  const Lock lock(mutex_);
  std::erase_if(open_, [&](const Capture& capture) {
    if (!ended(capture)) return false;
    for (size_t device = 0; device < gates_.size(); ++device) {
      if (capture.devices.test(device)) gates_[device].open();
    }
    --count_;
    return true;
  });
}

}  // namespace gpumem
