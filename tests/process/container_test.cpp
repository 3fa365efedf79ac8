// Idle pinned memory counts against a container's limit, which may be far below the host's memory.
#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

// `group` is the line in /proc/self/cgroup, and `file` is under /sys/fs/cgroup.
int idle_pinned_mib(const std::string& group, const std::string& file, const std::string& limit) {
  const Outcome outcome = run_as_user(R"(
      mkdir -p proc/self $(dirname sys/fs/cgroup/$FILE)
      echo $GROUP > proc/self/cgroup
      echo $LIMIT > sys/fs/cgroup/$FILE
      LD_PRELOAD=$BUILD/libgpumem.so in_container)",
                                      {"GROUP=" + group, "FILE=" + file, "LIMIT=" + limit});
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  return std::stoi(outcome.output);
}

TEST(Container, IdlePinnedMemoryIsAtMostATwentiethOfItsLimit) {
  const std::string limit = std::to_string(400 << 20);
  EXPECT_EQ(idle_pinned_mib("0::/", "memory.max", "max"), 100);
  EXPECT_LE(idle_pinned_mib("0::/", "memory.max", limit), 20);
  EXPECT_LE(idle_pinned_mib("0::/pod/job", "pod/job/memory.max", limit), 20);
  EXPECT_LE(idle_pinned_mib("0::/pod/job", "pod/memory.max", limit), 20);
  EXPECT_LE(idle_pinned_mib("4:memory:/job", "memory/job/memory.limit_in_bytes", limit), 20);
  EXPECT_LE(idle_pinned_mib("4:memory:/job", "memory/memory.limit_in_bytes", limit), 20);
}

}  // namespace
}  // namespace gpumem::test
