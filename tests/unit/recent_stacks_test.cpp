// A stack that is recognised without unwinding must be the one that unwinding would have given.
#include "core/observe/recent_stacks.h"

#include <alloca.h>
#include <gtest/gtest.h>

#include <map>
#include <random>

namespace gpumem::test {
namespace {

struct StackWalker {
  Unwinder unwinder;
  RecentStacks<size_t> recent;
  std::map<std::vector<void*>, size_t> sites;
  int recognised = 0;

  [[gnu::noinline]] void check() {
    const void* floor = __builtin_frame_address(0);
    RawStack raw = unwinder.capture(floor);
    const size_t site = sites.try_emplace(raw.addresses, sites.size()).first->second;
    const size_t* found = recent.find(floor);
    if (found == nullptr) return recent.add(floor, raw, site);
    EXPECT_EQ(*found, site);
    ++recognised;
  }

  // Each two bits of the path choose the next call, and how much stack it takes.
  [[gnu::noinline]] void descend(unsigned path) {
    if (path == 0) return check();
    void* volatile padding = alloca(size_t{path & 2} * 32);
    (void)padding;
    if ((path & 1) != 0) return descend(path >> 2);
    descend(path >> 2);
  }
};

TEST(RecentStacks, AgreeWithTheUnwinder) {
  StackWalker walker;
  std::mt19937 random(1);
  for (int call = 0; call < 5000; ++call) walker.descend(random() % 256);
  EXPECT_GT(walker.recognised, 4000);
}

}  // namespace
}  // namespace gpumem::test
