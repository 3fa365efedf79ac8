// Calls that allocate nothing, but bear on when gpumem may wait, skip a wait or evict.
#pragma once

#include <string_view>

#include "core/calls/parts.h"

namespace gpumem {

struct WorkCalls : Parts {
  // Any call can run out of memory.
  CUresult retry(Forward forward) { return rescue.retry(forward); }

  CUresult copy_to_host(Forward forward) {
    Activity::note_possible_wait();
    return retry(forward);
  }

  // For a call by which another process or device gets to see memory.
  CUresult expose(Forward forward) {
    begin_export();
    return retry(forward);
  }

  // For a call that could show that a free has skipped its wait.
  CUresult wait_first(Forward forward) {
    ordering.skipped_waits.complete();
    return retry(forward);
  }

  // For a call by which the context may take more of the card for itself.
  CUresult set_up(Forward forward) {
    ordering.activity.note_set_up();
    const CUresult result = retry(forward);
    ordering.activity.note_set_up();
    return result;
  }
  CUresult wait_and_set_up(Forward forward) {
    ordering.skipped_waits.complete();
    return set_up(forward);
  }
  CUresult instantiate_graph(Forward forward) {
    ordering.activity.note_graph();
    return wait_and_set_up(forward);
  }

  // For work that may not end until the host acts.
  CUresult launch(Forward forward);
  CUresult launch_once(const auto& call) {
    return queue([&] {
      const CUresult result = call();
      ordering.activity.note_launch();
      return result;
    });
  }
  CUresult launch_on_host(Forward forward) {
    ordering.skipped_waits.complete();
    return launch(forward);
  }

  // Before a launch with attributes, two of which record an event.
  void share_events_of(const CUlaunchConfig* config);

  // gpumem does not know which events a graph records, so it assumes any, once one might record
  // some.
  CUresult launch_graph(Forward forward) {
    registry.events.note_graph_launch();
    const CUresult result = launch(forward);
    registry.events.note_graph_launch();
    return result;
  }
  CUresult put_event_in_graph(Forward forward) {
    registry.events.note_event_in_graph();
    return retry(forward);
  }

  // For work whose stream the shim does not work out, and for cuCtxWaitEvent, which puts every
  // stream behind an event. An async free on any stream may come after it.
  CUresult launch_on_any_stream(Forward forward) {
    const CUresult result = launch(forward);
    ordering.implicit.note_work_everywhere();
    return result;
  }

  // cuCtxWaitEvent. The driver also makes the streams wait for every earlier context event, and one
  // that is_idle() recorded may be behind a kernel that never ends. So is_idle() records no more.
  // If its last is unfinished, this polls `event` briefly, and skips the call once that completes.
  CUresult make_context_wait(Forward forward, CUevent event);

  // From now on a capture may be open, and work may be queued, without gpumem's knowledge. So it
  // hands back what it can, leaves every allocation to the driver, and makes no call on a whole
  // context. Live blocks stay valid. Only the first call does anything, and warns with `why`.
  void stop_pooling(std::string_view why);
};

}  // namespace gpumem
