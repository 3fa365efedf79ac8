// Runs each case of tests/gpu/conformance on plain CUDA, which checks the case, and under gpumem.
#include <gtest/gtest.h>

#include <iterator>
#include <sstream>

#include "tests/support/files.h"

namespace gpumem::test {
namespace {

std::vector<std::string> conformance_cases() {
  std::istringstream names(run_shell({}, "$BUILD/tests/conformance").output);
  return {std::istream_iterator<std::string>(names), {}};
}

class Conformance : public testing::TestWithParam<std::string> {};

TEST_P(Conformance, SameAsPlainCuda) {
  const std::string command = "$BUILD/tests/conformance " + GetParam();
  const std::string printed =
      GetParam() == "free_flushes_a_kernels_printf" ? "hello from the device\n" : "";
  const Outcome plain = run_shell({}, command);
  ASSERT_EQ(plain.status, 0) << "on plain CUDA: " << plain.errors;
  ASSERT_EQ(plain.output, printed) << "on plain CUDA";

  const Outcome preloaded = run_shell({}, "LD_PRELOAD=$BUILD/libgpumem.so " + command);
  EXPECT_EQ(preloaded.status, 0) << preloaded.errors;
  EXPECT_EQ(preloaded.output, printed);
  EXPECT_NE(preloaded.report, "") << "gpumem did not start";
}

INSTANTIATE_TEST_SUITE_P(Gpu, Conformance, testing::ValuesIn(conformance_cases()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace gpumem::test
