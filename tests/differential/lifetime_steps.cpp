// Steps that end or change streams, threads and contexts.
#include "tests/differential/steps.h"
#include "tests/differential/world.h"

namespace gpumem::differential {
namespace {

void destroy_stream(World& w, const Operands& o) {
  require(o[0] != "legacy" && w.context().streams.contains(o[0]));
  if (CALL(w, StreamDestroy, w.uncaptured_stream(o[0]).handle)) w.context().streams.erase(o[0]);
}

// Plain CUDA can hang if the thread's own stream is at work: see docs/driver-facts.md.
void end_thread(World& w, const Operands& /*operands*/) {
  require(w.is_quiet());
  const std::string& thread = w.step().thread;
  for (auto& [name, context] : w.contexts) {
    if (context.streams.contains(thread) && !includes(w.done, context.all))
      throw Skip{Step{thread, name, "sync_context", {}}};
  }
  for (auto& [name, context] : w.contexts) context.streams.erase(thread);
  w.thread_must_end = true;
}

// Its memory goes with it, so no context may have work left.
void require_context_can_end(World& w) {
  require(w.is_quiet());
  for (const auto& [name, context] : w.contexts) {
    if (!includes(w.done, context.all)) throw Skip{Step{w.step().thread, name, "sync_context", {}}};
  }
}

void context_ended(World& w) {
  if (w.step().context == "c0") w.contexts["c2"].reaches_peer = false;
  w.forget_context();
}

void reset_context(World& w, const Operands& /*operands*/) {
  require_context_can_end(w);
  const bool ended = w.step().context == "c1" ? CALL(w, CtxDestroy, w.context().handle)
                                              : CALL(w, DevicePrimaryCtxReset, w.device());
  if (ended) context_ended(w);
}

void retain_context(World& w, const Operands& /*operands*/) {
  require(w.step().context != "c1");
  if (CALL(w, DevicePrimaryCtxRetain, &w.context().handle, w.device())) ++w.context().retains;
}

void release_context(World& w, const Operands& /*operands*/) {
  require(w.step().context != "c1");
  if (w.context().retains == 1) require_context_can_end(w);
  if (CALL(w, DevicePrimaryCtxRelease, w.device()) && --w.context().retains == 0) context_ended(w);
}

void set_schedule(World& w, const Operands& o) {
  CALL(w, CtxSetFlags, o[0] == "spin" ? CU_CTX_SCHED_SPIN : CU_CTX_SCHED_BLOCKING_SYNC);
}

// Lets device 1 reach device 0's plain blocks, or no longer.
void toggle_peer_access(World& w, const Operands& /*operands*/) {
  const Context& owner = w.contexts["c0"];
  Context& own = w.context();
  require(w.step().context == "c2" && owner.open && w.is_quiet());
  if (own.reaches_peer) require_context_can_end(w);
  const bool changed = own.reaches_peer ? CALL(w, CtxDisablePeerAccess, owner.handle)
                                        : CALL(w, CtxEnablePeerAccess, owner.handle, 0);
  if (changed) own.reaches_peer = !own.reaches_peer;
}

}  // namespace

std::vector<StepKind> lifetime_steps() {
  using enum Feature;
  return {
      {"destroy_stream", kBasic, 1, {kStreams}, destroy_stream},
      {"end_thread", kThreadChanges, 1, {}, end_thread},
      {"reset", kResets, 1, {}, reset_context},
      {"retain", kResets, 2, {}, retain_context},
      {"release", kResets, 1, {}, release_context},
      {"schedule", kContextChanges, 1, {{"spin", "sleep"}}, set_schedule},
      {"toggle_peer_access", kPeers, 2, {}, toggle_peer_access},
  };
}

}  // namespace gpumem::differential
