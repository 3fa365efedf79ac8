// Steps that allocate, free and ask about memory.
#include <functional>

#include "tests/differential/exceptions.h"
#include "tests/differential/steps.h"
#include "tests/differential/world.h"

namespace gpumem::differential {
namespace {

using Kind = Block::Kind;

constexpr size_t kMappedBytes = size_t{2} << 20;
constexpr size_t kTooManyBytes = size_t{1} << 50;

void* as_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// `allocate` may change the block's size.
template <typename Allocate>
Block* add_block(World& w, const std::string& name, Kind kind, size_t bytes, Allocate allocate) {
  require(!w.blocks.contains(name));
  Block block;
  block.kind = kind;
  block.bytes = bytes;
  block.context = w.step().context;
  block.born = w.step_number();
  if (!allocate(block)) return nullptr;
  w.note("misaligned", block.address % 256 != 0);
  w.note("overlaps", std::any_of(w.blocks.begin(), w.blocks.end(), [&](const auto& entry) {
           return block.address < entry.second.address + entry.second.bytes &&
                  entry.second.address < block.address + block.bytes;
         }));
  return &(w.blocks[name] = block);
}

void malloc_plain(World& w, const Operands& o) {
  add_block(w, o[0], Kind::kPlain, std::stoul(o[1]),
            [&](Block& b) { return CALL(w, MemAlloc, &b.address, b.bytes); });
}

void malloc_pitch(World& w, const Operands& o) {
  add_block(w, o[0], Kind::kPlain, 0, [&](Block& b) {
    size_t pitch = std::stoul(o[1]);
    const size_t rows = std::stoul(o[2]);
    if (!CALL(w, MemAllocPitch, &b.address, &pitch, std::stoul(o[1]), rows, 4)) return false;
    w.note("pitch", pitch);
    b.bytes = pitch * (rows - 1) + std::stoul(o[1]);
    return true;
  });
}

void malloc_managed(World& w, const Operands& o) {
  require(w.gate.none());
  add_block(w, o[0], Kind::kManaged, std::stoul(o[1]), [&](Block& b) {
    return CALL(w, MemAllocManaged, &b.address, b.bytes, CU_MEM_ATTACH_GLOBAL);
  });
}

void malloc_host(World& w, const Operands& o) {
  static const std::map<std::string, unsigned> flags{
      {"default", 0},
      {"portable", CU_MEMHOSTALLOC_PORTABLE},
      {"mapped", CU_MEMHOSTALLOC_DEVICEMAP},
      {"write_combined", CU_MEMHOSTALLOC_WRITECOMBINED}};
  require(w.gate.none());
  add_block(w, o[0], Kind::kPinned, std::stoul(o[1]), [&](Block& b) {
    void* pointer = nullptr;
    const bool made = o[2] == "no_flags" ? CALL(w, MemAllocHost, &pointer, b.bytes)
                                         : CALL(w, MemHostAlloc, &pointer, b.bytes, flags.at(o[2]));
    b.address = reinterpret_cast<CUdeviceptr>(pointer);
    return made;
  });
}

void map_memory(World& w, const Operands& o) {
  require(w.gate.none());
  add_block(w, o[0], Kind::kMapped, kMappedBytes, [&](Block& b) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, w.device()};
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle = 0;
    return CALL(w, MemAddressReserve, &b.address, b.bytes, 0, 0, 0) &&
           CALL(w, MemCreate, &handle, b.bytes, &properties, 0) &&
           CALL(w, MemMap, b.address, b.bytes, 0, handle, 0) && CALL(w, MemRelease, handle) &&
           CALL(w, MemSetAccess, b.address, b.bytes, &access, 1);
  });
}

void unmap_memory(World& w, const Operands& o) {
  const Block& block = w.block(o[0]);
  require(block.kind == Kind::kMapped && w.gate.none());
  w.require_idle(block);
  if (CALL(w, MemUnmap, block.address, block.bytes)) w.blocks.erase(o[0]);
}

CUmemoryPool pool_named(World& w, const std::string& name) {
  CUmemoryPool pool = nullptr;
  if (name == "default") {
    require(CALL(w, DeviceGetDefaultMemPool, &pool, w.device()));
    return pool;
  }
  Pools& pools = w.pools[w.device()];
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, w.device()};
  require(pools.has_own || CALL(w, MemPoolCreate, &pools.own, &properties));
  pools.has_own = true;
  return pools.own;
}

// The fourth operand, if there is one, names a pool.
void malloc_async(World& w, const Operands& o) {
  Stream& stream = w.uncaptured_stream(o[2]);
  skip_documented_exceptions(w, stream);
  Block* block = add_block(w, o[0], Kind::kAsync, std::stoul(o[1]), [&](Block& b) {
    if (o.size() == 3) return CALL(w, MemAllocAsync, &b.address, b.bytes, stream.handle);
    CUmemoryPool pool = pool_named(w, o[3]);
    return CALL(w, MemAllocFromPoolAsync, &b.address, b.bytes, pool, stream.handle);
  });
  if (block == nullptr) return;
  block->from_own_pool = o.size() == 3 ? w.pools[w.device()].own_is_chosen : o[3] == "own";
  w.append(stream, {});  // An allocation does not wait for the legacy stream.
  w.record_use(*block, stream);
}

// Allocates, fills and frees on one stream, which may be in a capture.
void use_scratch(World& w, const Operands& o) {
  Stream& stream = w.stream(o[1]);
  skip_documented_exceptions(w, stream);
  CUdeviceptr address = 0;
  if (!CALL(w, MemAllocAsync, &address, std::stoul(o[0]), stream.handle)) return;
  const int delay = std::stoi(o[2]);
  const bool launched = w.launch("fill", stream, {address, sizeof(int), sizeof(int), -1, delay, 0});
  CALL(w, MemFreeAsync, address, stream.handle);
  if (launched && !w.is_captured(stream)) w.queue(stream, delay);
}

bool call_free(World& w, bool as_host, CUdeviceptr address) {
  return as_host ? CALL(w, MemFreeHost, as_pointer(address)) : CALL(w, MemFree, address);
}

// The free that suits the block.
void free_block(World& w, const Operands& o) {
  const Block& block = w.block(o[0]);
  require(block.kind != Kind::kMapped);
  const bool waits = block.kind != Kind::kAsync && block.context == w.step().context;
  if (!waits || !includes(w.done | w.context().all, block.uses)) w.require_idle(block);
  if (block.kind != Kind::kAsync && w.gate.any()) {
    // A free is known not to wait only for another context on its own card.
    require(waits && World::device_of(w.gate_context) == w.device());
  }
  if (waits) w.begin_wait(w.context().all, w.context().barrier);
  if (!call_free(w, block.kind == Kind::kPinned, block.address)) return;
  if (waits) w.end_wait(w.context().all, w.step().context);
  if (block.kind == Kind::kAsync) w.pools[World::device_of(block.context)].counts_are_exact = false;
  w.blocks.erase(o[0]);
}

void free_async(World& w, const Operands& o) {
  const Block& block = w.block(o[0]);
  Stream& stream = w.stream(o[1]);
  skip_documented_exceptions(w, stream);
  require(block.kind != Kind::kMapped);
  w.require_usable(block, stream);
  if (!CALL(w, MemFreeAsync, block.address, stream.handle)) return;
  if (w.driver() == nullptr && (block.host_can_read() || w.is_captured(stream))) return;
  queue_async_free(w, stream);
  if (block.kind != Kind::kAsync) w.pools[World::device_of(block.context)].counts_are_exact = false;
  w.blocks.erase(o[0]);
}

void free_wrongly(World& w, const Operands& o) {
  const Block& block = w.block(o[0]);
  require(block.kind != Kind::kMapped && w.gate.none());
  w.require_idle(block);
  const bool is_pinned = block.kind == Kind::kPinned;
  const bool freed = o[1] == "interior" ? call_free(w, is_pinned, block.address + sizeof(int))
                                        : call_free(w, !is_pinned, block.address);
  if (freed && w.driver() != nullptr) w.blocks.erase(o[0]);
}

void free_in_callback(World& w, const Operands& o) {
  const Block& block = w.block(o[0]);
  Stream& stream = w.stream(o[1]);
  require(block.kind != Kind::kMapped && w.is_quiet());
  w.require_idle(block);
  bool freed = false;
  std::function<void()> body = [&] {
    freed = block.kind == Kind::kAsync ? CALL(w, MemFreeAsync, block.address, stream.handle)
                                       : call_free(w, block.kind == Kind::kPinned, block.address);
  };
  // The callback may note its call at once, so nothing else is noted until it has ended.
  const bool ran = w.call("cuLaunchHostFunc", [&](Driver& driver) {
    const CUhostFn run = [](void* data) { (*static_cast<std::function<void()>*>(data))(); };
    const CUresult result = driver.LaunchHostFunc(stream.handle, run, &body);
    return result == CUDA_SUCCESS ? driver.StreamSynchronize(stream.handle) : result;
  });
  if (!ran) return;
  w.queue(stream);
  w.end_wait(stream.work, w.step().context, stream.name);
  if (freed) w.blocks.erase(o[0]);
}

void call_illegally(World& w, const Operands& o) {
  require(w.gate.none());
  const std::string& how = o[0];
  CUdeviceptr address = 0;
  void* pointer = nullptr;
  size_t pitch = 0;
  if (how == "no_bytes") CALL(w, MemAlloc, &address, 0);
  if (how == "too_many_bytes") CALL(w, MemAlloc, &address, kTooManyBytes);
  if (how == "no_result") CALL(w, MemAlloc, nullptr, 4096);
  if (how == "odd_element") CALL(w, MemAllocPitch, &address, &pitch, 500, 3, 3);
  if (how == "no_host_bytes") CALL(w, MemHostAlloc, &pointer, 0, 0);
  if (how == "unknown_flags") CALL(w, MemHostAlloc, &pointer, 4096, 0x80);
  if (how == "no_managed_bytes") CALL(w, MemAllocManaged, &address, 0, CU_MEM_ATTACH_GLOBAL);
  if (how == "free_null") CALL(w, MemFree, 0);
  if (how == "free_host_null") CALL(w, MemFreeHost, nullptr);
  if (how == "free_stack") CALL(w, MemFree, reinterpret_cast<CUdeviceptr>(&pitch));
  if (how == "free_host_stack") CALL(w, MemFreeHost, &pitch);
  if (!how.starts_with("async")) return;
  const Stream& stream = w.uncaptured_stream("s0");
  skip_documented_exceptions(w, stream);
  if (how == "async_no_bytes") CALL(w, MemAllocAsync, &address, 0, stream.handle);
  if (how == "async_too_many_bytes") CALL(w, MemAllocAsync, &address, kTooManyBytes, stream.handle);
  if (how == "async_free_null") CALL(w, MemFreeAsync, 0, stream.handle);
}

void describe_pointer(World& w, const Operands& o) {
  const Block& block = w.block(o[0]);
  const CUdeviceptr address = o[1] == "start" ? block.address : block.last_word();
  const auto ask = [&](const char* name, CUpointer_attribute attribute, auto interpret) {
    uint64_t value = 0;
    if (CALL(w, PointerGetAttribute, &value, attribute, address)) w.note(name, interpret(value));
  };
  const auto as_is = [](uint64_t value) { return value; };
  const auto is_set = [](uint64_t value) { return value != 0; };
  ask("type", CU_POINTER_ATTRIBUTE_MEMORY_TYPE, as_is);
  ask("device", CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, as_is);
  ask("managed", CU_POINTER_ATTRIBUTE_IS_MANAGED, as_is);
  ask("has_context", CU_POINTER_ATTRIBUTE_CONTEXT, is_set);
  ask("has_pool", CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, is_set);
  ask("range_size", CU_POINTER_ATTRIBUTE_RANGE_SIZE, as_is);
  ask("range_start", CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
      [&](uint64_t start) { return start - block.address; });
  CUdeviceptr base = 0;
  size_t bytes = 0;
  if (CALL(w, MemGetAddressRange, &base, &bytes, address)) {
    w.note("base", base - block.address);
    w.note("size", bytes);
  }
  unsigned flags = 0;
  if (CALL(w, MemHostGetFlags, &flags, as_pointer(address)))
    w.note("flags", block.bytes > kMappedBytes ? flags : flags & ~kFlagsOfThePage);
}

void trim_pool(World& w, const Operands& o) {
  CUmemoryPool pool = pool_named(w, o[0]);
  CALL(w, MemPoolTrimTo, pool, std::stoul(o[1]));
}

void set_threshold(World& w, const Operands& o) {
  CUmemoryPool pool = pool_named(w, o[0]);
  cuuint64_t bytes = std::stoul(o[1]);
  CALL(w, MemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes);
}

void describe_pool(World& w, const Operands& o) {
  CUmemoryPool pool = pool_named(w, o[0]);
  cuuint64_t bytes = 0;
  if (CALL(w, MemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes))
    w.note("threshold", bytes);
  const bool is_settled = std::all_of(w.contexts.begin(), w.contexts.end(), [&](const auto& entry) {
    return includes(w.done, entry.second.all);
  });
  if (!is_settled || !w.pools[w.device()].counts_are_exact) return;
  if (CALL(w, MemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &bytes))
    w.note("used", bytes);
}

void choose_pool(World& w, const Operands& o) {
  CUmemoryPool pool = pool_named(w, o[0]);
  if (CALL(w, DeviceSetMemPool, w.device(), pool))
    w.pools[w.device()].own_is_chosen = o[0] == "own";
}

// Plain CUDA can crash or hang later if the pool is still in use: see docs/driver-facts.md.
void destroy_pool(World& w, const Operands& /*operands*/) {
  Pools& pools = w.pools[w.device()];
  require(pools.has_own && !pools.own_is_chosen && w.is_quiet());
  for (const auto& [name, block] : w.blocks) require(!block.from_own_pool);
  for (const auto& [name, context] : w.contexts) {
    if (!includes(w.done, context.all)) throw Skip{Step{w.step().thread, name, "sync_context", {}}};
  }
  if (CALL(w, MemPoolDestroy, pools.own)) pools.has_own = false;
}

}  // namespace

std::vector<StepKind> memory_steps() {
  using enum Feature;
  const Choices pools{"default", "own"};
  const Choices kept{"0", "0", "4194304", "1073741824"};
  const Choices host_flags{"no_flags", "default", "portable", "mapped", "write_combined"};
  const Choices mistakes{"no_bytes",         "too_many_bytes",      "no_result",
                         "odd_element",      "no_host_bytes",       "unknown_flags",
                         "no_managed_bytes", "free_null",           "free_host_null",
                         "free_stack",       "free_host_stack",     "async_no_bytes",
                         "async_free_null",  "async_too_many_bytes"};
  return {
      {"malloc", kBasic, 16, {kBlocks, kSizes}, malloc_plain},
      {"malloc_pitch", kBasic, 2, {kBlocks, {"8", "500", "5000"}, {"1", "300"}}, malloc_pitch},
      {"malloc_managed", kManaged, 10, {kBlocks, kSmallSizes}, malloc_managed},
      {"malloc_host", kPinned, 12, {kBlocks, kSmallSizes, host_flags}, malloc_host},
      {"malloc_async", kAsync, 30, {kBlocks, kSizes, kStreams}, malloc_async},
      {"malloc_from_pool", kPools, 8, {kBlocks, kSizes, kStreams, pools}, malloc_async},
      {"scratch", kAsync, 4, {kSizes, kStreams, kDelays}, use_scratch},
      {"map", kMapped, 3, {kBlocks}, map_memory},
      {"unmap", kMapped, 12, {kBlocks}, unmap_memory},
      {"free", kBasic, 24, {kBlocks}, free_block},
      {"free_async", kAsync, 30, {kBlocks, kStreams}, free_async},
      {"free_wrongly", kIllegal, 4, {kBlocks, {"interior", "other_kind"}}, free_wrongly},
      {"free_in_callback", kCallbacks, 3, {kBlocks, kStreams}, free_in_callback},
      {"illegal", kIllegal, 4, {mistakes}, call_illegally},
      {"describe", kBasic, 3, {kBlocks, {"start", "end"}}, describe_pointer},
      {"trim_pool", kAsync, 3, {pools, kept}, trim_pool},
      {"set_threshold", kPools, 2, {pools, kept}, set_threshold},
      {"describe_pool", kPools, 3, {pools}, describe_pool},
      {"choose_pool", kPools, 1, {pools}, choose_pool},
      {"destroy_pool", kPools, 1, {}, destroy_pool},
  };
}

}  // namespace gpumem::differential
