// What happens when the host waits for the device.
#include <cstdio>

#include "tools/sim/machine.h"

namespace gpusim {
namespace {

thread_local bool slept = false;

void block_until(const std::function<bool()>& condition) {
  Machine& m = machine();
  ++m.blocked_threads;
  m.changed.wait(m.mutex, condition);
  --m.blocked_threads;
}

}  // namespace

// Unconfirmed: each context's text is flushed by its own waits only.
void flush_printed(CUcontext context) {
  std::string& text = context->root()->printed;
  if (text.empty()) return;
  std::fputs(text.c_str(), stdout);
  text.clear();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the original may change during the wait.
CUresult wait_for(Clock clock, CUcontext context, bool sleeps) {
  if (!is_complete(clock)) slept = sleeps;
  block_until([&] { return !is_held(clock) && machine().work.run(clock); });
  machine().work.observe(clock);
  flush_printed(context);
  return context->sticky;
}

CUresult wait_for(const Clock& clock, CUcontext context) {
  const unsigned schedule = context->root()->flags & CU_CTX_SCHED_MASK;
  return wait_for(clock, context, schedule == CU_CTX_SCHED_BLOCKING_SYNC);
}

// A free that waits holds up launches, event records, cuMemAlloc and the start of a capture.
// Unconfirmed: it does not hold up the host function that it may be waiting for.
void wait_for_frees_in(CUcontext context) {
  if (context->root()->frees_waiting == 0 || in_host_function()) return;
  block_until([&] { return context->root()->frees_waiting == 0; });
}

bool last_wait_slept() { return slept; }

}  // namespace gpusim
