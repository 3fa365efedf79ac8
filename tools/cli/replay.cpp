// gpumem replay
#include <fmt/format.h>

#include "core/base/text.h"
#include "core/report/frameworks.h"
#include "core/settings/values.h"
#include "tools/analysis/analysis.h"
#include "tools/analysis/live_blocks.h"
#include "tools/cli/commands.h"
#include "tools/cli/failure.h"
#include "tools/cli/input.h"
#include "tools/cli/installation.h"
#include "tools/cli/json_answer.h"
#include "tools/cli/measured_run.h"
#include "tools/cli/player.h"
#include "tools/cli/setting_flags.h"

namespace gpumem {
namespace {

constexpr uint64_t kSimulatedByDefault = uint64_t{80} << 30;

struct ReplayOptions {
  std::string file;
  std::string device_memory;
  bool simulate = false;
  bool json = false;
  bool play_here = false;
};

struct Trial {
  std::string name;
  std::map<std::string, std::string> variables;
  MemoryReport totals{};
  double seconds = 0;
  bool ignores_limit = false;  // Then it says nothing about what fits.
};

// In a process of its own, with the library preloaded. Prints the seconds spent in the calls.
void play_here(const std::string& file) {
  Player player;
  Input(file).read([&](Source& source) {
    for_each_paired(source, [&](const Event& event) {
      if (is_drivers(event)) player.add(event);
    });
  });
  player.finish();
  fmt::print("{}\n", std::chrono::duration<double>(player.time()).count());
}

// All the backends, unless the user chose one. The simulated driver's pool is not like the real
// one.
std::vector<Trial> trials_for(bool simulated, bool has_limit) {
  std::vector<Trial> trials{{label_with(""), {}}};
  if (backend_is_given()) return trials;
  trials.push_back({label_with("GPUMEM_USE_VMM=1"), {{"GPUMEM_USE_VMM", "1"}}});
  if (simulated) return trials;
  if (std::getenv("GPUMEM_SPILL") == nullptr)
    trials.push_back({label_with("GPUMEM_USE_ASYNC=1"), {{"GPUMEM_USE_ASYNC", "1"}}});
  trials.push_back({"plain CUDA", without_settings()});
  trials.back().variables["GPUMEM_USE_POOL"] = "0";
  trials.back().ignores_limit = has_limit;
  return trials;
}

// Returns the bytes on each device.
uint64_t simulate_in(Child& child, const ReplayOptions& options, const Report& recorded) {
  uint64_t memory = 0;
  for (const MemoryReport& device : recorded.devices) memory = std::max(memory, device.total_bytes);
  if (!options.device_memory.empty()) {
    memory = parse_size(unwrap(options.device_memory)).value_or(0);
    if (memory < 16 << 20)
      throw Failure("--device-memory " + options.device_memory +
                        " is not understood: use a size from 16M, such as 24G",
                    kUsageStatus);
  }
  if (memory == 0) memory = kSimulatedByDefault;
  search_first(installed_file("sim/libcuda.so.1").parent_path());
  child.variables["GPUSIM_MEMORY"] = std::to_string(memory);
  child.variables["GPUSIM_DEVICES"] = std::to_string(recorded.devices.size() + 1);
  return memory;
}

void run_trial(Trial& trial, Child child) {
  child.variables.insert(trial.variables.begin(), trial.variables.end());
  const MeasuredRun run = run_measured("the replay with " + trial.name, std::move(child));
  trial.seconds = std::stod(run.output);
  trial.totals = run.report.totals();
}

// The quickest of those that fit, or where there are no times, the one that needs least memory.
// The defaults come first, and give way only to a clear gain.
const Trial* best_of(const std::vector<Trial>& trials, bool simulated) {
  const auto cost = [&](const Trial& trial) {
    return simulated ? static_cast<double>(trial.totals.peak_held_bytes) : trial.seconds;
  };
  const Trial* best = nullptr;
  for (const Trial& trial : trials) {
    if (trial.totals.failures == 0 && !trial.ignores_limit &&
        (best == nullptr || cost(trial) < 0.9 * cost(*best)))
      best = &trial;
  }
  return best;
}

struct Replayed {
  MemoryReport recorded;
  std::string lack;  // Why the recording cannot show that the whole program fits. Often empty.
  uint64_t simulated_bytes = 0;
  std::vector<Trial> trials{};
  bool has_pool = false;       // Of a framework, whose idle bytes were recorded as live.
  uint64_t live_in_pool = 0;   // The most on one device, where that was seen.
  uint64_t room = UINT64_MAX;  // On one device, with what may spill.

  bool is_simulated() const { return simulated_bytes > 0; }

  // Empty if the recording cannot show it.
  std::optional<bool> fits(bool calls_succeed) const {
    if (calls_succeed) return lack.empty() ? std::optional(true) : std::nullopt;
    return has_pool && live_in_pool <= room ? std::nullopt : std::optional(false);
  }
};

void find_pools(const Report& recorded, Replayed& replayed) {
  replayed.has_pool =
      std::any_of(recorded.notes.begin(), recorded.notes.end(), tells_of_framework_pool);
  for (const MemoryReport& device : recorded.devices) {
    for (const FrameworkPool& pool : device.framework_pools) {
      replayed.has_pool = true;
      replayed.live_in_pool = std::max(replayed.live_in_pool, pool.peak_live_bytes);
    }
  }
}

void print_recorded(const Replayed& replayed) {
  MemoryReport totals = replayed.recorded;
  fmt::print("Recorded: {} allocation{}, peak {} live.\n", readable_count(totals.allocations),
             totals.allocations == 1 ? "" : "s", readable_bytes(totals.peak_live_bytes));
  if (totals.failures_met() > 0)
    fmt::print("{} more ran out of memory. They are tried again.\n",
               readable_count(totals.failures_met()));
  if (const uint64_t managed = totals.calls["malloc_managed"]) {
    fmt::print(
        "{} were managed. They are replayed as plain memory, which the driver cannot page out.\n",
        readable_count(managed));
  }
  if (!replayed.is_simulated()) return;
  fmt::print(
      "On the simulated driver, with {} on each device. It gives no times, and leaves out the\n"
      "memory that a real context, its modules and other processes take.\n",
      readable_bytes(replayed.simulated_bytes));
}

void print_table(const Replayed& replayed) {
  size_t width = 20;
  for (const Trial& trial : replayed.trials) width = std::max(width, trial.name.size());
  constexpr std::string_view kRow = "{:<{}} {:>12} {:>9} {:>11} {:>11} {:>9}  {}\n";
  fmt::print("\n");
  fmt::print(kRow, "", width, "allocations", "hit rate", "peak live", "peak held", "time", "fits");
  for (const auto& [name, variables, totals, seconds, ignores_limit] : replayed.trials) {
    fmt::print(kRow, name, width, readable_count(totals.allocations),
               fmt::format("{:.1f}%", std::floor(totals.hit_rate() * 1000) / 10),
               readable_bytes(totals.peak_live_bytes), readable_bytes(totals.peak_held_bytes),
               replayed.is_simulated() ? "-" : readable_seconds(seconds),
               totals.failures > 0
                   ? fmt::format("{}{} failed", replayed.fits(false).has_value() ? "no: " : "",
                                 readable_count(totals.failures))
               : ignores_limit         ? "with no limit"
               : replayed.lack.empty() ? "yes"
                                       : "so far");
  }
  for (const Trial& trial : replayed.trials) {
    if (const SpillUse& spill = trial.totals.spill; spill.peak_bytes > 0)
      fmt::print("{}: up to {} on the host. A card of {} would do.\n", trial.name,
                 readable_bytes(spill.peak_bytes), readable_bytes(spill.card_bytes));
  }
  const Trial* best = best_of(replayed.trials, replayed.is_simulated());
  if (best == nullptr && replayed.fits(false).has_value())
    return fmt::print("\nIt does not fit, with any of these settings.\n");
  if (replayed.has_pool && (best == nullptr || best->totals.spill.peak_bytes > 0)) {
    fmt::print(
        "\nThese figures have all that a framework's pool took. On a full card it would give its "
        "idle\nmemory back.{}\n",
        replayed.live_in_pool > 0
            ? fmt::format(" At most {} was live in it.", readable_bytes(replayed.live_in_pool))
            : "");
  }
  if (best == nullptr)
    return fmt::print("Whether it fits is unknown. To find out, run the program with --limit.\n");
  fmt::print("\n{} Best by {}: {}\n",
             replayed.lack.empty() ? "It fits."
                                   : "Whether the whole program would fit is unknown: " +
                                         replayed.lack + ".\nThe recorded calls succeed.",
             replayed.is_simulated() ? "memory held" : "time", best->name);
}

void print_json(const Replayed& replayed) {
  const Trial* best = best_of(replayed.trials, replayed.is_simulated());
  const auto fits = [&](bool so_far) {
    const std::optional<bool> known = replayed.fits(so_far);
    return known ? Answer(*known) : Answer();
  };
  const MemoryReport& recorded = replayed.recorded;
  Answer answer{{"fits", fits(best != nullptr)},
                {"best", best != nullptr ? Answer(best->name) : Answer()},
                {"recording_lacks", replayed.lack},
                {"simulated_device_bytes", replayed.simulated_bytes},
                {"recorded",
                 {{"allocations", recorded.allocations},
                  {"peak_live_bytes", recorded.peak_live_bytes},
                  {"failures", recorded.failures_met()}}}};
  for (const auto& [name, variables, totals, seconds, ignores_limit] : replayed.trials) {
    answer["trials"].push_back({{"settings", name},
                                {"fits", fits(totals.failures == 0)},
                                {"allocations", totals.allocations},
                                {"hit_rate", totals.hit_rate()},
                                {"peak_live_bytes", totals.peak_live_bytes},
                                {"peak_held_bytes", totals.peak_held_bytes},
                                {"peak_spilled_bytes", totals.spill.peak_bytes},
                                {"failures", totals.failures},
                                {"seconds", replayed.is_simulated() ? Answer() : Answer(seconds)}});
  }
  print_answer(answer);
}

int replay(const ReplayOptions& options) {
  const Settings settings = checked_settings().settings;
  drop_output_settings();
  Report recorded;
  bool is_whole = false;
  const bool intact = Input(options.file).read([&](Source& source) {
    recorded = analyse(source);
    is_whole = source.is_whole();
  });
  if (options.file == "-" || !std::filesystem::is_regular_file(options.file))
    throw Failure("a replay reads its file several times, so it cannot be a pipe");
  Replayed replayed{recorded.totals(), recorded.totals().failures_met() > 0
                                           ? "it ran out of memory when it was recorded"
                                       : is_whole ? ""
                                                  : "the recording is not of its whole run"};

  Child child;
  child.command = {"replay", "--play-here", std::filesystem::absolute(options.file)};
  if (options.simulate || !options.device_memory.empty() || !CudaApi().finds_a_device())
    replayed.simulated_bytes = simulate_in(child, options, recorded);
  find_pools(recorded, replayed);
  if (replayed.is_simulated()) replayed.room = replayed.simulated_bytes + settings.spill;
  if (!options.json) print_recorded(replayed);
  std::fflush(stdout);
  replayed.trials = trials_for(replayed.is_simulated(), settings.limit.has_value());
  for (Trial& trial : replayed.trials) run_trial(trial, child);
  options.json ? print_json(replayed) : print_table(replayed);
  return intact ? 0 : 1;
}

}  // namespace

Command replay_command() {
  Command command{"replay", "FILE",
                  "Make a recording's calls again, to see whether it fits and with which settings",
                  "run.trace --device-memory 24G"};
  auto options = std::make_shared<ReplayOptions>();
  command.add("simulate", "Use the simulated driver even if there is a GPU", options->simulate);
  command.add("device-memory", "Simulate devices of this size, such as 24G",
              options->device_memory);
  command.add("json", "Answer in JSON", options->json);
  command.add("play-here", "", options->play_here);
  add_setting_flags(command, Flags::kForPools);
  command.run = [options](const Words& files) {
    options->file = files[0];
    return options->play_here ? (play_here(options->file), 0) : replay(*options);
  };
  return command;
}

}  // namespace gpumem
