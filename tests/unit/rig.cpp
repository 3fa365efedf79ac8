#include "tests/unit/rig.h"

#include "core/pools/arena/stream_heap.h"

namespace gpumem::test {

Rig::Rig() {
  REQUIRE(cu.load(built("sim/libcuda.so.1").c_str()));
  sim = reinterpret_cast<decltype(&gpusim_controls)>(dlsym(cu.library, "gpusim_controls"))();
  driver.load([&](const char* symbol) { return dlsym(cu.library, symbol); });
  OK(cu.Init(0));
  context = new_context();
  stream = new_stream();
  used_at_start = sim->used_bytes(0);
  fences.open(context);
}

CUcontext Rig::new_context() {
  CUcontext made = nullptr;
  OK(cu.CtxCreate(&made, nullptr, 0, 0));
  return made;
}

CUstream Rig::new_stream() {
  CUstream made = nullptr;
  OK(cu.StreamCreate(&made, CU_STREAM_NON_BLOCKING));
  return made;
}

void Rig::use(const Block& block, CUstream on) {
  OK(cu.MemsetD8Async(block.address, 1, 1, on));
  OK(cu.MemsetD8Async(block.address + block.requested - 1, 1, 1, on));
}

void Rig::queue_work(CUstream on) {
  CUdeviceptr scratch = 0;
  OK(cu.MemAlloc(&scratch, 1));
  OK(cu.MemsetD8Async(scratch, 1, 1, on));
}

void Rig::while_capturing(const std::function<void()>& body) {
  constexpr CUstreamCaptureMode kMode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  OK(ordering.captures.begin(stream, 0, kMode,
                             [&] { return cu.StreamBeginCapture(stream, kMode); }));
  body();
  CUgraph graph = nullptr;
  OK(ordering.captures.end(stream, [&] { return cu.StreamEndCapture(stream, &graph); }));
  OK(cu.GraphDestroy(graph));
}

CUresult Rig::try_allocate(Pool& pool, size_t bytes, Block*& block, CUstream on, bool is_retry) {
  Address address = 0;
  const auto forward = [&] {
    return on != nullptr ? cu.MemAllocAsync(&address, bytes, on)
                         : pool.traits.kind.allocate(&address, bytes, 0);
  };
  const Request request{.call = on != nullptr ? Call::kMallocAsync : Call::kMalloc,
                        .bytes = bytes,
                        .result = &address,
                        .forward = forward,
                        .stream = on,
                        .is_retry = is_retry};
  if ((block = pool.reuse(request)) == nullptr) {
    GPUMEM_TRY(pool.create(request, block));
    REQUIRE(pool.enter(block) == nullptr);
  }
  pool.account.usage.charge(bytes, pool.gauge());
  block->hand_out(pool, bytes);
  return CUDA_SUCCESS;
}

Block* Rig::allocate(Pool& pool, size_t bytes, CUstream on) {
  Block* block = nullptr;
  OK(try_allocate(pool, bytes, block, on));
  return block;
}

Block* Rig::claim(Block* block) {
  Pool& pool = pool_of(*block);
  REQUIRE(pool.table.claim(block->address).block == block);
  pool.account.usage.release(block->requested, pool.gauge());
  pool.note_free(*block);
  return block;
}

void Rig::free(Block* block) {
  Pool& pool = pool_of(*claim(block));
  block->make_idle();
  if (pool.is_stream_heap()) return static_cast<StreamHeap&>(pool).put(block);
  if (pool.traits.caches) return pool.recycle(block);
  OK(pool.release(block, [&] {
    return pool.traits.stream_ordered ? cu.MemFreeAsync(block->address, stream)
                                      : pool.traits.kind.release(block->address);
  }));
  recycle_record(block);
}

void Rig::drain(Pool& pool, Stamp freed_by) {
  const auto all = [] { return SIZE_MAX; };
  while (pool.has_idle(freed_by) && pool.reclaim({all, freed_by})) {
  }
}

void with_rig(const std::function<void(Rig&)>& body) {
  const Outcome outcome = run_forked({"GPUSIM_MEMORY=" + std::to_string(kCardBytes)}, [&] {
    Rig rig;
    body(rig);
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  });
  EXPECT_EQ(outcome.status, 0) << outcome.output << outcome.errors;
}

}  // namespace gpumem::test
