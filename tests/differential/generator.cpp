#include "tests/differential/generator.h"

#include <random>
#include <set>

#include "tests/differential/steps.h"
#include "tests/differential/world.h"

namespace gpumem::differential {
namespace {

// Draws steps at random and keeps those that a World without a driver takes. A program is a series
// of phases, each with a few kinds of step and a few choices for each operand: sizes then repeat,
// so that caches hit, and steps meet on the same blocks and streams.
class Generator {
 public:
  Generator(uint64_t seed, const Machine& machine)
      : random_(seed), world_(nullptr, machine.devices) {
    const size_t percent = pick(std::vector<size_t>{0, 10, 25, 50, 85});
    for (int number = 0; number < static_cast<int>(Feature::kCount); ++number) {
      const auto feature = static_cast<Feature>(number);
      if (chance(feature < Feature::kPinned ? 90 : percent)) features_.insert(feature);
    }
    features_.insert(Feature::kBasic);
    if (!machine.runs_graphs) features_.erase(Feature::kGraphs);
    if (has(Feature::kThreadChanges)) threads_ = kThreads;
    if (has(Feature::kContextChanges)) contexts_.emplace_back("c1");
    if (has(Feature::kPeers) && machine.devices > 1) contexts_.emplace_back("c2");
  }

  Program run(size_t steps) {
    while (program_.size() < steps) {
      begin_phase();
      add_steps(std::min<size_t>(40, steps - program_.size()));
      for (const std::string& thread : threads_) {
        for (const std::string& context : contexts_) {
          for (const char* kind : {"open_gate", "end_capture"}) add({thread, context, kind, {}});
        }
      }
    }
    if (has(Feature::kFaults)) end_with_fault();
    return program_;
  }

 private:
  bool has(Feature feature) const { return features_.contains(feature); }
  bool chance(size_t percent) { return random_() % 100 < percent; }

  template <typename Item>
  Item pick(const std::vector<Item>& items) {
    return items[random_() % items.size()];
  }

  size_t ends_of_contexts() const {
    return std::count_if(program_.begin(), program_.end(), [](const Step& step) {
      return step.kind == "reset" || step.kind == "release";
    });
  }

  // The process cannot use the card after a fault, so it has only one. Of the calls that can report
  // it, gpumem replaces only the frees, so they get most of the turns.
  void end_with_fault() {
    const Step fault = draw(*find_kind("fault"));
    for (int i = 0; i < 3; ++i) {
      Step allocation = draw(*find_kind("malloc"));
      allocation.context = fault.context;
      add({fault.thread, fault.context, "free", {allocation.operands[0]}});
      add(allocation);
    }
    if (add(fault)) return;
    for (int tries = chance(75) ? 20 : 0; tries > 0 && !world_.fault_is_reported; --tries)
      add(draw(*find_kind("free")));
    add_steps(30);
  }

  void begin_phase() {
    narrowed_.clear();
    kinds_.clear();
    for (const StepKind& kind : step_kinds()) {
      // A context takes as long to make as a thousand steps take to run.
      const size_t percent = kind.feature == Feature::kResets && ends_of_contexts() >= 3 ? 0 : 75;
      if (has(kind.feature) && chance(percent)) kinds_.insert(kinds_.end(), kind.weight, &kind);
    }
    kinds_.push_back(find_kind("sync_stream"));
  }

  std::string choose(const Choices& choices) {
    Choices& few = narrowed_[choices];
    if (few.empty()) {
      few.resize(choices == kBlocks ? 6 : 2 + random_() % 3);
      for (std::string& each : few) each = pick(choices);
    }
    return pick(few);
  }

  Step draw(const StepKind& kind) {
    Step step{choose(threads_), choose(contexts_), kind.name, {}};
    for (const Choices& choices : kind.operands) step.operands.push_back(choose(choices));
    return step;
  }

  // Empty if the step was added.
  std::optional<Skip> add(const Step& step) {
    if (program_.size() == kMaxSteps) return Skip{};
    World trial = world_;
    std::optional<Skip> skip = trial.take(step);
    if (skip) return skip;
    world_ = std::move(trial);
    program_.push_back(step);
    return std::nullopt;
  }

  void add_steps(size_t count) {
    const size_t goal = program_.size() + count;
    for (int tries = 0; tries < 400 && program_.size() < goal; ++tries) {
      const Step step = draw(*pick(kinds_));
      const std::optional<Skip> skip = add(step);
      if (skip && skip->after && world_.fault.none()) order_after(*skip->after, step);
      if (!skip || skip->after) look_back(step);
    }
  }

  static std::optional<std::string> stream_of(const Step& step) {
    const std::vector<Choices>& operands = find_kind(step.kind)->operands;
    const auto found = std::find(operands.begin(), operands.end(), kStreams);
    if (found == operands.end()) return std::nullopt;
    return step.operands[found - operands.begin()];
  }

  // Adds the step, behind any one of the ways to come after the stream that `sync` waits for.
  void order_after(const Step& sync, const Step& step) {
    const std::optional<std::string> stream = stream_of(step);
    if (sync.operands.empty() || chance(stream ? 15 : 60)) {
      add(sync);
    } else {
      const std::string event = pick(kEventNames);
      add({sync.thread, sync.context, "record", {event, sync.operands[0]}});
      if (!stream) {
        add({step.thread, step.context, "sync_event", {event}});
      } else if (has(Feature::kContextEvents) && chance(50)) {
        add({step.thread, step.context, "context_wait", {event}});
      } else {
        add({step.thread, step.context, "wait", {event, *stream}});
      }
    }
    add(step);
  }

  // What a step did to the order of work shows best right after it.
  void look_back(const Step& step) {
    if (program_.empty() || program_.back() != step) return;
    const bool is_free = step.kind.starts_with("free");
    if (!chance(is_free ? 40 : 4)) return;
    if (const auto stream = stream_of(step))
      add({step.thread, step.context, "sync_stream", {*stream}});
    add(chance(50) ? Step{step.thread, step.context, "query", {}} : draw(*find_kind("peek")));
  }

  std::mt19937_64 random_;
  World world_;
  Program program_;
  std::set<Feature> features_;
  Choices threads_{"t0"};
  Choices contexts_{"c0"};
  std::vector<const StepKind*> kinds_;  // Each as often as its weight.
  std::map<Choices, Choices> narrowed_;
};

}  // namespace

Program generate(uint64_t seed, size_t steps, const Machine& machine) {
  return Generator(seed, machine).run(std::min(steps, kMaxSteps - 100));
}

bool reaches_last_step(const Program& program, const Machine& machine) {
  World world(nullptr, machine.devices);
  bool taken = false;
  for (const Step& step : program) taken = !world.take(step);
  return taken;
}

}  // namespace gpumem::differential
