#include "core/runtime/housekeeper.h"

#include <cstdlib>
#include <cstring>

#include "core/os/thread.h"
#include "core/runtime/trim.h"

namespace gpumem {
namespace {

constexpr Duration kShortestTick = std::chrono::milliseconds(5);
constexpr Duration kLongestTick = std::chrono::milliseconds(500);
constexpr Duration kPatienceAtExit = std::chrono::seconds(3);

void tick(Runtime& process) {
  const Duration uptime = now() - process.started;
  fence_clock.tick(uptime);
  const std::optional<Duration>& idle_release = process.settings.idle_release;
  const Stamp unused_until = idle_release ? FenceClock::stamp_at(uptime - *idle_release) : 0;
  for (Device& device : process.devices()) tidy(device, unused_until);
  tidy_pinned(unused_until);
}

void release_card(const CardId& card) {
  for (Device& device : runtime().devices()) {
    if (std::memcmp(&device.properties.uuid, &card, sizeof card) == 0)
      release_for_neighbour(device);
  }
}

}  // namespace

void Housekeeper::start() {
  if (std::exchange(started_, true) || runtime().settings.backend() == Backend::kNone) return;
  listener_.open();
  // Registered after the driver's own exit handlers, so that it runs before them.
  std::atexit([] {
    if (Runtime* process = active_runtime) process->housekeeper.stop();
  });
  start_quiet_thread("gpumem", "idle memory will not be released", [this] { run(); });
}

void Housekeeper::stop() {
  working_.close(now() + kPatienceAtExit);
  listener_.remove_name();
}

void Housekeeper::run() {
  Runtime& process = runtime();
  const Duration period = std::clamp(process.settings.idle_release.value_or(Duration::max()) / 10,
                                     kShortestTick, kLongestTick);
  bool first_tick = true;
  for (Time next = now() + period; !working_.closed();) {
    try {
      listener_.serve(next - now(), [&](const CardId& card) {
        if (const Gate::Pass working{working_}) release_card(card);
      });
      if (now() < next) continue;
      next = now() + period;
      // Not at the start, where it would delay the exit of a short program.
      if (std::exchange(first_tick, false))
        process.order.activity.launch_gate().make_launches_cheap();
      if (const Gate::Pass working{working_}) tick(process);
    } catch (const std::bad_alloc&) {
      continue;  // The next tick may have better luck.
    }
  }
}

}  // namespace gpumem
