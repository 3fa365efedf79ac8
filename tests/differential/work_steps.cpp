// Steps that queue work, capture it, and read what it wrote.
#include "tests/differential/steps.h"
#include "tests/differential/world.h"

namespace gpumem::differential {
namespace {

constexpr int kGateLimitMs = 10'000;

int& host_word(CUdeviceptr address) {
  return *reinterpret_cast<int*>(address);  // NOLINT(performance-no-int-to-ptr)
}

int value_of_step(const World& w) { return static_cast<int>(w.step_number()); }

void record_fill(World& w, Block& block, const Stream& stream) {
  w.record_use(block, stream);
  block.first_word_is_set = block.last_word_is_set = true;
}

void fill_block(World& w, const Operands& o) {
  Block& block = w.block(o[0]);
  Stream& stream = w.stream(o[1]);
  const int delay = std::stoi(o[2]);
  w.require_usable(block, stream);
  const KernelArguments arguments{block.address,    block.bytes, block.stride(),
                                  value_of_step(w), delay,       0};
  if (!w.launch("fill", stream, arguments)) return;
  if (w.is_captured(stream)) {
    w.capture->fills[o[0]] = block.born;
    return;
  }
  w.queue(stream, delay);
  record_fill(w, block, stream);
}

void set_first_word(World& w, const Operands& o) {
  Block& block = w.block(o[0]);
  Stream& stream = w.uncaptured_stream(o[1]);
  require(w.gate.none() || !block.host_can_read());  // The driver may wait, and do it itself.
  w.require_usable(block, stream);
  if (!CALL(w, MemsetD8Async, block.address, value_of_step(w), sizeof(int), stream.handle)) return;
  w.queue(stream);
  w.record_use(block, stream);
  block.first_word_is_set = true;
}

void write_in_callback(World& w, const Operands& o) {
  Block& block = w.block(o[0]);
  Stream& stream = w.uncaptured_stream(o[1]);
  require(block.kind == Block::Kind::kPinned && w.gate.none());
  w.require_usable(block, stream);
  const CUhostFn write = [](void* word) { *static_cast<int*>(word) = -2; };
  if (!CALL(w, LaunchHostFunc, stream.handle, write, &host_word(block.address))) return;
  w.queue(stream);
  w.record_use(block, stream);
  block.first_word_is_set = true;
}

// Copies the first word, to the second block.
void copy_word(World& w, const Operands& o) {
  Block& from = w.block(o[0]);
  Block& to = w.block(o[1]);
  Stream& stream = w.uncaptured_stream(o[2]);
  require(o[0] != o[1] && from.first_word_is_set && !from.host_can_read());
  require(to.kind != Block::Kind::kManaged);
  w.require_usable(from, stream);
  bool copied = false;
  if (w.step().kind == "copy_peer") {
    require(from.kind == Block::Kind::kPlain && to.kind == Block::Kind::kPlain);
    require(from.context != to.context && w.is_quiet());
    w.require_ordered(to, stream);
    copied = CALL(w, MemcpyPeerAsync, to.address, w.contexts[to.context].handle, from.address,
                  w.contexts[from.context].handle, sizeof(int), stream.handle);
  } else {
    w.require_usable(to, stream);
    copied = to.host_can_read()
                 ? CALL(w, MemcpyDtoHAsync, &host_word(to.address), from.address, sizeof(int),
                        stream.handle)
                 : CALL(w, MemcpyDtoDAsync, to.address, from.address, sizeof(int), stream.handle);
  }
  if (!copied) return;
  w.queue(stream);
  w.record_use(from, stream);
  w.record_use(to, stream);
  to.first_word_is_set = true;
}

void read_by_copy(World& w, const Operands& o) {
  const Block& block = w.block(o[0]);
  Stream& legacy = w.stream("legacy");
  require(block.first_word_is_set && !block.host_can_read());
  w.require_usable(block, legacy);
  w.begin_wait(w.before_next(legacy));
  int word = 0;
  if (!CALL(w, MemcpyDtoH, &word, block.address, sizeof word)) return;
  w.queue(legacy);
  w.end_wait(legacy.work, w.step().context, legacy.name);
  w.note("word", word);
  if (block.last_word_is_set && CALL(w, MemcpyDtoH, &word, block.last_word(), sizeof word))
    w.note("word", word);
}

// With no call, so it shows whether an earlier one really waited.
void read_on_host(World& w, const Operands& o) {
  const Block& block = w.block(o[0]);
  require(block.first_word_is_set && block.host_can_read() && w.fault.none());
  require(block.kind == Block::Kind::kPinned || w.gate.none());
  w.require_idle(block);
  if (w.driver() == nullptr) return;
  w.note("word", host_word(block.address));
  if (block.last_word_is_set) w.note("word", host_word(block.last_word()));
}

void print_on_device(World& w, const Operands& o) {
  Stream& stream = w.uncaptured_stream(o[0]);
  require(w.gate.none());
  const int delay = std::stoi(o[1]);
  if (!w.launch("say", stream, {0, 0, sizeof(int), value_of_step(w), delay, 0})) return;
  w.queue(stream, delay);
  w.unflushed[w.step_number()] = {w.step().context, stream.name};
}

void launch_fault(World& w, const Operands& o) {
  Stream& stream = w.stream(o[0]);
  require(w.is_quiet());
  if (!w.launch("fault", stream, {0, 0, sizeof(int), 0, 10, 0})) return;
  w.fault = w.queue(stream);
  w.fault_context = w.step().context;
}

void close_gate(World& w, const Operands& o) {
  Stream& stream = w.stream(o[0]);
  require(w.is_quiet());
  // A new flag each time, since the last gate's kernel may not have seen its own yet.
  void* flag = nullptr;
  require(CALL(w, MemHostAlloc, &flag, sizeof(int), 0));
  if (Driver* driver = w.driver()) {
    *static_cast<int*>(flag) = 0;
    const KernelArguments arguments{
        reinterpret_cast<CUdeviceptr>(flag), 0, sizeof(int), 0, kGateLimitMs, 0};
    if (!w.launch(driver->simulator == nullptr ? "await_host" : "fill", stream, arguments)) return;
    driver->close_gate(stream.handle, static_cast<int*>(flag));
  }
  w.gate = w.queue(stream);
  w.gate_context = w.step().context;
}

void open_gate(World& w, const Operands& /*operands*/) {
  require(w.gate.any());
  if (w.driver() != nullptr) w.driver()->open_gate();
  w.gate.reset();
}

void begin_capture(World& w, const Operands& o) {
  const Stream& stream = w.stream(o[0]);
  require(!w.capture && w.gate.none());
  Graph graph{w.step().thread, w.step().context, stream.name, {}, {}, nullptr};
  graph.mode = o[1] == "global"    ? CU_STREAM_CAPTURE_MODE_GLOBAL
               : o[1] == "relaxed" ? CU_STREAM_CAPTURE_MODE_RELAXED
                                   : CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  if (CALL(w, StreamBeginCapture, stream.handle, graph.mode) && o[0] != "legacy") w.capture = graph;
}

void end_capture(World& w, const Operands& /*operands*/) {
  require(w.capture && w.capture->thread == w.step().thread);
  require(w.capture->context == w.step().context);
  Graph graph = *w.capture;
  w.capture.reset();
  if (CALL(w, StreamEndCapture, w.context().streams[graph.stream].handle, &graph.handle))
    w.graph = graph;
}

void launch_graph(World& w, const Operands& o) {
  Stream& stream = w.stream(o[0]);
  require(w.is_quiet() && w.graph && w.graph->context == w.step().context);
  const Graph graph = *w.graph;
  for (const auto& [name, born] : graph.fills) {
    require(w.block(name).born == born);
    w.require_usable(w.block(name), stream);
  }
  w.graph.reset();  // One that allocates can be instantiated only once at a time.
  CUgraphExec executable = nullptr;
  if (!CALL(w, GraphInstantiateWithFlags, &executable, graph.handle, 0)) return;
  if (CALL(w, GraphLaunch, executable, stream.handle) && !graph.fills.empty()) {
    w.queue(stream);
    for (const auto& [name, born] : graph.fills) record_fill(w, w.block(name), stream);
  } else {
    w.append(stream, {});
  }
  CALL(w, GraphExecDestroy, executable);
  CALL(w, GraphDestroy, graph.handle);
}

}  // namespace

std::vector<StepKind> work_steps() {
  using enum Feature;
  const Choices modes{"global", "thread_local", "relaxed"};
  return {
      {"fill", kBasic, 30, {kBlocks, kStreams, kDelays}, fill_block},
      {"memset", kBasic, 3, {kBlocks, kStreams}, set_first_word},
      {"write_in_callback", kCallbacks, 8, {kBlocks, kStreams}, write_in_callback},
      {"copy", kBasic, 12, {kBlocks, kBlocks, kStreams}, copy_word},
      {"copy_peer", kPeers, 40, {kBlocks, kBlocks, kStreams}, copy_word},
      {"read", kBasic, 10, {kBlocks}, read_by_copy},
      {"peek", kBasic, 30, {kBlocks}, read_on_host},
      {"say", kPrinting, 5, {kStreams, kDelays}, print_on_device},
      {"fault", kFaults, 0, {kStreams}, launch_fault},
      {"close_gate", kGates, 2, {kStreams}, close_gate},
      {"open_gate", kGates, 4, {}, open_gate},
      {"begin_capture", kCaptures, 3, {kStreams, modes}, begin_capture},
      {"end_capture", kCaptures, 14, {}, end_capture},
      {"launch_graph", kGraphs, 10, {kStreams}, launch_graph},
  };
}

}  // namespace gpumem::differential
