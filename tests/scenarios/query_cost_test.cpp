// No call's cost grows faster than the logarithm of the number of blocks. Cost is counted in
// instructions, with the processor's trap flag, so these run on x86-64 only, and not in a build
// that checks its invariants.
#if defined(__x86_64__) && !defined(GPUMEM_CHECKED)
#include <ucontext.h>

#include <atomic>
#include <csignal>
#include <map>

#include "tests/scenarios/footprint.h"

namespace gpumem::test {
namespace {

FOR_EACH_SOURCE(QueryCost);

std::atomic<long> instructions_left;

void step_while_any_are_left(int /*signal*/, siginfo_t* /*details*/, void* interrupted) {
  constexpr greg_t kTrapFlag = 0x100;
  greg_t& flags = static_cast<ucontext_t*>(interrupted)->uc_mcontext.gregs[REG_EFL];
  flags = --instructions_left > 0 ? flags | kTrapFlag : flags & ~kTrapFlag;
}

// Stops counting at `most`. The lower of two counts, since another thread may hold a lock.
long instructions_in(const Body& call, long most) {
  struct sigaction action {};
  action.sa_sigaction = step_while_any_are_left;
  action.sa_flags = SA_SIGINFO;
  OK(sigaction(SIGTRAP, &action, nullptr));
  for (int warm_up = 0; warm_up < 3; ++warm_up) call();
  long least = most;
  for (int tries = 0; tries < 2; ++tries) {
    instructions_left = most;
    raise(SIGTRAP);
    call();
    least = std::min(least, most - instructions_left.exchange(0));
  }
  return least;
}

std::map<std::string, Body> calls_about(const Source& source, CUdeviceptr block) {
  const auto attribute_of = [](CUdeviceptr address) {
    return [=] {
      CUdeviceptr start = 0;
      cu.PointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address);
    };
  };
  const auto range_of = [](CUdeviceptr address) {
    return [=] { cu.MemGetAddressRange(nullptr, nullptr, address); };
  };
  const CUdeviceptr foreign = address_of(&cu);
  return {{"memory info", [] { free_bytes(); }},
          {"a pool's used bytes", [] { pool_attribute(CU_MEMPOOL_ATTR_USED_MEM_CURRENT); }},
          {"a pool's reserved bytes", [] { pool_attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT); }},
          {"an inner pointer's attribute", attribute_of(block + 100)},
          {"a foreign pointer's attribute", attribute_of(foreign)},
          {"an inner pointer's range", range_of(block + 100)},
          {"a foreign pointer's range", range_of(foreign)},
          {"a free of a foreign pointer", [=] { cu.MemFree(foreign); }},
          {"an allocation and its free", [=] { source.cycle(kKiB, 1); }}};
}

TEST_P(QueryCost, DoesNotGrowWithTheNumberOfBlocks) {
  NEEDS_SIMULATOR();
  const Source source = GetParam();
  scenario({"GPUMEM_IDLE_RELEASE=off"}, [&] {
    // Idle blocks lie between the live ones. Returns a live one from the middle.
    const auto add_blocks = [&](size_t count, size_t idle_bytes) {
      std::vector<CUdeviceptr> live;
      std::vector<CUdeviceptr> idle;
      for (size_t i = 0; i < count; ++i) {
        live.push_back(source.take(kKiB));
        idle.push_back(source.take(idle_bytes));
      }
      source.give(idle);
      return live[count / 2];
    };
    constexpr long kMostWithFew = 50'000;
    std::map<std::string, long> with_few;
    for (const auto& [name, call] : calls_about(source, add_blocks(64, 40 * kKiB))) {
      trying(name + ", with few blocks");
      with_few[name] = instructions_in(call, kMostWithFew);
      REQUIRE(with_few[name] > 50 && with_few[name] < kMostWithFew);
    }
    // The logarithm doubles, and a scan takes several instructions for each block.
    for (const auto& [name, call] : calls_about(source, add_blocks(4096, 2 * kKiB))) {
      trying(name);
      const long bound = 2 * with_few[name] + 500;
      REQUIRE_AT_MOST(instructions_in(call, bound + 1), bound);
    }
  });
}

}  // namespace
}  // namespace gpumem::test
#endif
