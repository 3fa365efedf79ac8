// Host functions. They run on a thread of the driver's own, where most calls are refused.
#include <pthread.h>

#include <csignal>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

thread_local bool is_callback_thread = false;

[[noreturn]] void call_host_functions() {
  is_callback_thread = true;
  Machine& m = machine();
  m.mutex.lock();
  for (;;) {
    m.work.call_host_function(m.mutex);
    m.changed.notify_all();
  }
}

// Unconfirmed: one thread serves every context, and it takes no signals.
void start_callback_thread() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(call_host_functions).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  machine().has_callback_thread = true;
}

}  // namespace

bool in_host_function() { return is_callback_thread; }

// These work there, unless they are given one of the special streams. So do cuDriverGetVersion and
// cuThreadExchangeStreamCaptureMode. Allocations, frees and context calls are refused.
// Unconfirmed: all the rest are refused too, but for cuGetProcAddress.
bool works_in_host_function(std::string_view function) {
  return function == "cuStreamGetCtx" || function == "cuStreamGetCtx_v2" ||
         function == "cuStreamIsCapturing" || function == "cuEventRecord" ||
         function == "cuEventQuery";
}

}  // namespace gpusim

using namespace gpusim;  // NOLINT(google-build-using-namespace)

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  SIM_ENTER();
  SIM_TRY(begin_work(stream));
  SIM_REQUIRE(function != nullptr);
  if (stream->capture) return CUDA_SUCCESS;
  if (!machine().has_callback_thread) start_callback_thread();
  submit(stream, {}, [=] { function(data); });
  stream->queue->items.back().on_host = true;
  return CUDA_SUCCESS;
}
