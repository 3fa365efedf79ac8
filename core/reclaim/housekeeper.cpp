#include "core/reclaim/housekeeper.h"

#include <cstdlib>

#include "core/os/thread.h"

namespace gpumem {
namespace {

constexpr Duration kShortestTick = std::chrono::milliseconds(5);
constexpr Duration kLongestTick = std::chrono::milliseconds(500);
constexpr Duration kPatienceAtExit = std::chrono::seconds(3);

class Tidying {
 public:
  explicit Tidying(Device& device) : device_(device) { ++device_.tidyings; }
  ~Tidying() { ++device_.tidyings; }
  Tidying(const Tidying&) = delete;
  Tidying& operator=(const Tidying&) = delete;

 private:
  Device& device_;
};

}  // namespace

void Housekeeper::start() {
  if (running_.exchange(true)) return;
  listener_.open();
  const auto stop = [](int /*status*/, void* self) {
    auto& housekeeper = *static_cast<Housekeeper*>(self);
    if (!housekeeper.running_) return;
    housekeeper.working_.close(now() + kPatienceAtExit);
    housekeeper.listener_.remove_name();
  };
  on_exit(stop, this);  // After the driver's own exit handlers, so that it runs before them.
  start_quiet_thread("gpumem", "idle memory will not be released", [this] { run(); });
}

void Housekeeper::forget_in_child() {
  running_ = false;
  listener_.close_in_child();
}

void Housekeeper::run() {
  const Duration period = std::clamp(settings_.idle_release.value_or(Duration::max()) / 10,
                                     kShortestTick, kLongestTick);
  bool first_tick = true;
  for (Time next = now() + period; !working_.closed();) {
    try {
      answer_for(settings_.forwards_all() ? std::chrono::hours(1) : next - now());
      if (settings_.forwards_all() || now() < next) continue;
      next = now() + period;
      // Not at the start, where it would delay the exit of a short program.
      if (std::exchange(first_tick, false)) ordering_.activity.launch_gate().make_launches_cheap();
      const Gate::Pass working(working_);
      if (working && tick()) next = now() + Reclaimer::kSlice;
    } catch (const std::bad_alloc&) {
      continue;  // The next tick may have better luck.
    }
  }
}

void Housekeeper::answer_for(Duration timeout) {
  const auto give = [&](const NeighbourRequest& request) {
    const Gate::Pass working(working_);
    size_t bytes = 0;
    for (Device& device : registry_.devices()) {
      if (working && device.properties.uuid == request.card)
        bytes += rescue_.help_neighbour(device, request);
    }
    return bytes;
  };
  listener_.serve(timeout, give, [this] {
    const Gate::Pass working(working_);
    return working ? report_() : "";
  });
}

// Returns whether its slice of time ended with more to do.
bool Housekeeper::tick() {
  const Time deadline = now() + Reclaimer::kSlice;
  const Duration uptime = now() - made_;
  fence_clock.tick(uptime);
  const Stamp unused_until =
      settings_.idle_release ? FenceClock::stamp_at(uptime - *settings_.idle_release) : 0;
  bool released = false;
  const auto tidy = [&](Memory& memory) {
    const size_t before = memory.held;
    if (unused_until != 0)
      reclaimer_.reclaim(memory, {Goal::Amount::kUnwanted, unused_until, nullptr, 0, deadline},
                         Effort::kIfIdle);
    // What has just been freed on a stream would stay in the driver's pool too, until a wait.
    const Stamp resting =
        memory.bounds.like_plain ? FenceClock::stamp_at(uptime - kLongestTick) : kEndOfTime;
    reclaimer_.reclaim(memory, {Goal::Amount::kOverBound, resting, nullptr, 0, deadline},
                       Effort::kIfIdle);
    released |= memory.held < before;
  };
  for (Device& device : registry_.devices()) {
    const Tidying tidying(device);
    reclaimer_.finish_driver_frees(device, Reclaimer::Frees::kOutsidePools);
    for (Context* context : registry_.contexts(device)) {
      if (unused_until != 0) context->eviction_due = 0;
    }
    tidy(device);
  }
  tidy(registry_.pinned);
  on_tick_();
  return released && now() > deadline;
}

}  // namespace gpumem
