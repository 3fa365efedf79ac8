#include "core/calls/events.h"

#include "core/driver/scopes.h"

namespace gpumem {

CUresult EventCalls::record(Forward forward, CUevent event, CUstream stream) {
  const bool is_real =
      registry.events.is_started() && !(ordering.captures.any_open() && is_capturing(stream));
  return record_on(forward, event, is_real ? registry.known_stream(stream) : nullptr);
}

CUresult EventCalls::record_on(Forward forward, CUevent event, Stream* stream) {
  return rescue.retry([&] {
    return registry.events.is_started() ? registry.events.record(event, stream, forward)
                                        : forward();
  });
}

CUresult EventCalls::wait(Forward wait_for_event, CUstream stream, CUevent event) {
  // The event may be behind the work of another context or process.
  const auto forward = [&] {
    return queue([&] {
      const CUresult result = wait_for_event();
      ordering.activity.note_event_wait();
      return result;
    });
  };
  return rescue.retry([&] {
    const Context* context = ordering.captures.any_open() ? registry.context_of(stream) : nullptr;
    const auto wait_or_join = [&] {
      return context == nullptr ? forward()
                                : ordering.captures.maybe_join(
                                      stream, context->device.properties.ordinal, forward);
    };
    if (!registry.events.is_started() || (context != nullptr && is_capturing(stream)))
      return wait_or_join();
    // A stream that never allocates must be known too, since it may pass the order on to a third.
    Stream* known = registry.find_or_open(stream);
    return registry.events.wait(event, wait_or_join, [&](const EventChains::Points& points) {
      if (known != nullptr) known->follow(points);
    });
  });
}

CUresult EventCalls::complete(Forward forward, CUevent event) {
  Activity::note_possible_wait();
  return registry.events.wait(event, forward, [](const EventChains::Points& points) {
    for (const auto& [stream, stamp] : points) stream->timeline.retire(stamp);
  });
}

CUresult EventCalls::destroy(Forward forward, CUevent event) {
  registry.events.destroy(event);  // First, since the driver reuses the handle at once.
  return forward();
}

CUresult EventCalls::export_event(Forward forward, void* /*handle*/, CUevent event) {
  ordering.skipped_waits.complete();
  registry.events.share(event);
  return rescue.retry(forward);
}

CUresult EventCalls::import_event(Forward forward, const CUevent* event) {
  ordering.skipped_waits.complete();
  GPUMEM_TRY(rescue.retry(forward));
  if (event != nullptr) registry.events.share(*event);
  return CUDA_SUCCESS;
}

}  // namespace gpumem
