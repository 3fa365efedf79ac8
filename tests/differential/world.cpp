#include "tests/differential/world.h"

#include "tests/differential/comparison.h"
#include "tests/differential/steps.h"

namespace gpumem::differential {

std::optional<Skip> World::take(const Step& step) {
  step_ = step;
  number_ = steps_seen_++;
  notes_.clear();
  thread_must_end = false;
  try {
    enter_context();
    began_ = Clock::now();
    find_kind(step.kind)->run(*this, step.operands);
    if (driver_ != nullptr && driver_->meter) {
      note(kCardPeak, driver_->meter->card_peak());
      // Spilled pages would count as pinned.
      if (std::getenv("GPUMEM_SPILL") == nullptr) note(kPinnedPeak, driver_->meter->pinned_peak());
    }
    return std::nullopt;
  } catch (const Skip& skip) {
    return skip;
  }
}

void World::enter_context() {
  require(device() < devices_);
  require(fault.none() || step_.context == fault_context);  // Others learn of it at some time.
  Context& own = context();
  if (!own.open) {
    require(is_quiet());
    if (step_.context == "c1") {
      require(CALL(*this, CtxCreate, &own.handle, nullptr, 0, device()));
    } else {
      require(CALL(*this, DevicePrimaryCtxRetain, &own.handle, device()));
      ++own.retains;
    }
  }
  if (driver_ != nullptr) driver_->CtxSetCurrent(own.handle);
  if (own.open) return;
  own.open = true;
  own.streams["legacy"] = {CU_STREAM_LEGACY, "legacy", true, {}};
  require(CALL(*this, ModuleLoad, &own.module, beside_program("differential.ptx").c_str()));
}

void World::forget_context() {
  const std::string& name = step_.context;
  std::erase_if(blocks, [&](const auto& entry) {
    const Block& each = entry.second;
    return each.context == name && each.kind != Block::Kind::kAsync &&
           each.kind != Block::Kind::kMapped;
  });
  std::erase_if(arrays, [&](const auto& entry) { return entry.second.context == name; });
  std::erase_if(events, [&](const auto& entry) { return entry.second.context == name; });
  std::erase_if(unflushed, [&](const auto& entry) { return entry.second.context == name; });
  if (graph && graph->context == name) graph.reset();
  if (name == "c0") batches.clear();
  const int retains = context().retains;
  context() = {};
  context().retains = retains;
}

void World::note(const std::string& name, const std::string& value) {
  notes_ += " " + name + "=" + value;
}

bool World::launch(const char* kernel, const Stream& stream, KernelArguments arguments) {
  return call("cuLaunchKernel", [&](Driver& driver) {
    CUfunction function = nullptr;
    const CUresult found = driver.ModuleGetFunction(&function, context().module, kernel);
    if (found != CUDA_SUCCESS) return found;
    void* parameter = &arguments;
    return driver.LaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream.handle, &parameter, nullptr);
  });
}

Stream& World::stream(const std::string& name) {
  const bool per_thread = name == "per_thread";
  const std::string& key = per_thread ? step_.thread : name;
  if (!context().streams.contains(key)) {
    Stream made{CU_STREAM_PER_THREAD, key, per_thread || name.starts_with("blocking"), {}};
    const unsigned flags = made.blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    require(per_thread || CALL(*this, StreamCreate, &made.handle, flags));
    context().streams[key] = made;
  }
  return context().streams[key];
}

Stream& World::uncaptured_stream(const std::string& name) {
  Stream& found = stream(name);
  require(!is_captured(found));
  return found;
}

Block& World::block(const std::string& name) {
  require(blocks.contains(name));
  return blocks[name];
}

bool World::is_captured(const Stream& stream) const {
  return capture && capture->context == step_.context && capture->stream == stream.name;
}

bool World::capture_forbids_unsafe_calls() const {
  if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || capture->thread == step_.thread;
}

Work World::before_next(const Stream& stream) {
  Context& own = context();
  const Work work = stream.work | own.barrier;
  if (!stream.blocking) return work;
  return work | (stream.name == "legacy" ? own.blocking : own.streams["legacy"].work);
}

Work World::append(Stream& stream, const Work& earlier) {
  const Work operation = Work().set(number_);
  stream.work |= earlier | operation;
  context().all |= stream.work;
  if (stream.blocking) context().blocking |= stream.work;
  return operation;
}

Work World::queue(Stream& stream, int delay_ms) {
  // Less a millisecond, since the card has its own clock.
  if (delay_ms > 0) earliest_ends_[number_] = began_ + std::chrono::milliseconds(delay_ms - 1);
  return append(stream, before_next(stream));
}

void World::require_ordered(const Block& block, const Stream& stream) {
  if (!includes(done | before_next(stream), block.uses)) throw Skip{block.last_use};
}

void World::require_idle(const Block& block) const {
  if (!includes(done, block.uses)) throw Skip{block.last_use};
}

void World::require_usable(const Block& block, const Stream& stream) {
  const bool belongs_to_device =
      block.kind == Block::Kind::kAsync || block.kind == Block::Kind::kMapped;
  const bool is_peers =
      block.kind == Block::Kind::kPlain && block.context == "c0" && context().reaches_peer;
  require(belongs_to_device ? device_of(block.context) == device()
                            : block.context == step_.context || is_peers);
  require_ordered(block, stream);
}

void World::record_use(Block& block, const Stream& stream) {
  block.uses.set(number_);
  const bool per_thread = stream.name == step_.thread;
  block.last_use = {
      step_.thread, step_.context, "sync_stream", {per_thread ? "per_thread" : stream.name}};
}

void World::begin_wait(const Work& work, const Work& perhaps) {
  require(((work | perhaps) & gate).none());
  require(fault_is_reported || includes(work, fault));
  fault_is_reported = fault.any();
}

// A wait that returns before a slow kernel can have ended did not wait for it. Unlike a query, the
// clock shows this without a call that gpumem could react to.
void World::end_wait(const Work& work, const std::string& context, const std::string& stream) {
  bool is_early = false;
  const size_t slow_kernels = std::erase_if(earliest_ends_, [&](const auto& entry) {
    is_early = is_early || (work[entry.first] && Clock::now() < entry.second);
    return work[entry.first];
  });
  done |= work;
  if (driver_ == nullptr) return;
  const bool has_time = driver_->simulator == nullptr;
  if (slow_kernels > 0) note("waited", is_early && has_time ? "no" : "yes");
  note_output(work, {context, stream});
}

// A kernel's output may appear sooner, but must be there, once, after a wait that covers it.
void World::note_output(const Work& work, const Place& waited_for) {
  std::erase_if(unflushed, [&](const auto& entry) {
    if (!work[entry.first] || entry.second.context != waited_for.context) return false;
    if (!waited_for.stream.empty() && entry.second.stream != waited_for.stream) return false;
    const std::string output = driver_->output();
    const std::string line = "say " + std::to_string(entry.first) + "\n";
    const size_t first = output.find(line);
    if (first == std::string::npos) {
      note("printf", "missing");
    } else {
      note("printf", first == output.rfind(line) ? "shown" : "repeated");
    }
    return true;
  });
}

}  // namespace gpumem::differential
