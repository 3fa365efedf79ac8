// Everything that gpumem keeps for the process. It exists from the first use of CUDA until the end.
#pragma once

#include "core/allocator/fast_path.h"
#include "core/calls/batch_copies.h"
#include "core/calls/contexts.h"
#include "core/calls/events.h"
#include "core/calls/mappings.h"
#include "core/calls/memory.h"
#include "core/calls/pointers.h"
#include "core/calls/pool_controls.h"
#include "core/calls/spilled.h"
#include "core/calls/streams.h"
#include "core/calls/work.h"
#include "core/observe/publisher.h"
#include "core/os/identity.h"
#include "core/process/card_meter.h"
#include "core/process/snapshot.h"
#include "core/reclaim/housekeeper.h"

namespace gpumem {

// Builds the half that pools and the half that records, and joins them. No part knows this class.
struct Process {
  struct Calls : ContextCalls,
                 EventCalls,
                 MappingCalls,
                 MemoryCalls,
                 PointerCalls,
                 PoolCalls,
                 SpilledCalls,
                 BatchCopyCalls,
                 StreamCalls,
                 WorkCalls {
    explicit Calls(const Parts& parts)
        : ContextCalls(parts),
          EventCalls{parts},
          MappingCalls(parts),
          MemoryCalls{parts},
          PointerCalls{parts},
          PoolCalls{parts},
          SpilledCalls{parts, *this},
          BatchCopyCalls{parts, *this},
          StreamCalls{parts},
          WorkCalls{parts} {}
  };

  // The last two come with call sites.
  Process(Settings chosen, std::optional<Unwinder> unwinder, const std::optional<Nvml>& nvml)
      : settings(std::move(chosen)), recorder(make_recorder(settings, unwinder)) {
    start_of_cuda_use();
    if (nvml) meter_.emplace(*nvml, ordering, registry, *recorder);
  }

  Report snapshot() {
    Report report = take_snapshot(settings, registry, failures, recorder.get(), started);
    for (MemoryReport& device : report.devices) {
      if (spill.is_on()) device.spill = spill.of(*registry.device(device.ordinal)).use();
      if (meter_) device.process = meter_->largest_on(device.ordinal);
    }
    return report;
  }
  Report snapshot_with_sites() {
    Report report = snapshot();
    if (recorder) recorder->add_sites_to(report);
    return report;
  }

  // CUDA does not work in the child of a process that has started it, and the threads are gone.
  void forget_in_child() {
    registry.watch_thread_end(false);
    housekeeper.forget_in_child();
    for (Pool* pool : registry.pinned.pools) pool->forget_in_child();
    if (recorder) recorder->close_in_child();
  }

  const Settings settings;
  const pid_t pid = getpid();
  const Time started = now();
  const std::unique_ptr<Recorder> recorder;  // Null unless call sites or a trace are wanted.
  Ordering ordering;
  Registry registry{settings, ordering, [this](Context& context) { on_context(context.device); }};
  Reclaimer reclaimer{ordering, registry};
  Rescue rescue{settings, ordering, registry, reclaimer};
  Spill spill{settings, ordering, registry, reclaimer, recorder.get()};
  Failures failures{settings, registry, recorder.get(),
                    [this] { publisher.publish(Publisher::Occasion::kFailedAllocation); }};
  Allocator allocator{settings, ordering, registry, reclaimer,
                      rescue,   spill,    failures, recorder.get()};
  Calls calls{{settings, ordering, registry, reclaimer, rescue, spill, failures, allocator,
               recorder.get()}};
  Housekeeper housekeeper{settings,
                          ordering,
                          registry,
                          reclaimer,
                          rescue,
                          [this] { return to_json_text(snapshot_with_sites(), -1); },
                          [this] { spill.tidy(); }};
  Publisher publisher{settings, recorder.get(), [this] { return snapshot(); },
                      [this] { look_at_devices(); }};

 private:
  // The threads start with the first context, so that a program that only asks questions has none.
  void on_context(const Device& device) {
    const DeviceProperties& card = device.properties;
    if (recorder) recorder->describe(card.ordinal, {card.total_bytes, card.name, card.uuid_text()});
    housekeeper.start();
    publisher.start();
  }

  void look_at_devices() {
    for (Device& device : registry.devices()) {
      device.tell(recorder.get(), device.event(Record::kHeld));
      if (spill.is_on()) spill.of(device).tell();
    }
    if (meter_) meter_->look();
  }

  std::optional<CardMeter> meter_;
};

}  // namespace gpumem
