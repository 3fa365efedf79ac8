// gpumem doctor.
#include <gtest/gtest.h>

#include <unistd.h>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

TEST(Doctor, ListsEachDeviceAndRunsAnAllocation) {
  const Outcome outcome = run_as_user("gpumem doctor linked", {"GPUSIM_DEVICES=2"});
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  for (const char* part : {"\ndevice 1 ", "auto, sync, event, deferred\n",
                           "passed: gpumem saw 10 of 10 allocations on device 0, and 9 came",
                           "linked can be intercepted"})
    EXPECT_HAS(outcome.output, part);
}

TEST(Doctor, NamesWhatTheDeviceAndDriverLack) {
  const Outcome outcome = run_as_user(
      "gpumem doctor --use-vmm", {"GPUSIM_TRAITS=no_vmm", "LD_LIBRARY_PATH=" + built("sim-old")});
  EXPECT_EQ(outcome.status, 1);
  for (const char* part :
       {"; not arena", "auto, sync; not event, deferred", "FAILED", "GPUMEM_USE_VMM=1 needs"})
    EXPECT_HAS(outcome.output, part);
}

TEST(Doctor, WithNoGpuSaysJustThat) {
  const Outcome outcome =
      run_as_user("unset CUDA_VISIBLE_DEVICES; gpumem doctor", {"GPUSIM_DEVICES=0"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.output + outcome.errors, "No GPU: the CUDA driver finds no device.\n");
}

TEST(Doctor, SaysWhyAProgramCannotBeIntercepted) {
  // Each changes a copy of a good program. Bytes 4, 18 and 56 have its class, processor and number
  // of segments.
  const std::string start =
      "cp $BUILD/tests/programs/linked p; put() { printf $2 | dd of=p bs=1 seek=$1 conv=notrunc; "
      "}; ";
  const std::vector<std::pair<std::string, const char*>> cases{
      {R"(put 56 '\0')", "linked statically"},
      {R"(put 4 '\1')", "is for a 32-bit processor"},
      {R"(put 18 '\25')", "is for another processor"},
      {"sed -i s/ld-linux/ld-musl-/ p", "uses musl"},
      {"truncate -s 70 p", "cut short"},
      {R"(put 56 '\0'; mv p q; PATH=$PWD:$PATH; echo '#!/usr/bin/env -S A=1 q' >p; chmod +x p)",
       "q is linked statically"},
      {"echo '#!/no/such/shell' >p", "an interpreter that is not there"},
      {"chmod -x p", "is not executable"},
      {"rm p; mkdir p", "is not a file"},
      {"rm p", "was not found"}};
  for (const auto& [change, reason] : cases) {
    const Outcome outcome = run_as_user(std::string(start).append(change) + "; gpumem doctor ./p");
    EXPECT_EQ(outcome.status, 1) << change;
    EXPECT_HAS(outcome.output, reason);
  }
}

TEST(Doctor, SetuidProgramCannotBeInterceptedAndRunSaysSoToo) {
  if (getuid() != 0) GTEST_SKIP() << "only root can give a file away";
  const Outcome outcome =
      run_as_user("cp /bin/true p; chown 1 p; chmod u+s p; gpumem doctor ./p; gpumem run -- ./p");
  EXPECT_HAS(outcome.output, "p is setuid");
  EXPECT_HAS(outcome.errors, "p is setuid");
}

}  // namespace
}  // namespace gpumem::test
