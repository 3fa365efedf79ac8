#include "core/order/captures.h"

#include <future>

#include "tests/unit/rig.h"

namespace gpumem::test {
namespace {

constexpr auto kSucceed = [] { return CUDA_SUCCESS; };
constexpr auto kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;

TEST(Captures, CaptureClosesItsDevicesGateBeforeItBeginsAndUntilTheLastEnds) {
  with_rig([](Rig& rig) {
    Captures captures;
    CUstream second = rig.new_stream();
    captures.begin(rig.stream, 0, kGlobal, [&] {
      EXPECT_TRUE(captures.gate(0).closed());
      return CUDA_SUCCESS;
    });
    EXPECT_FALSE(captures.gate(1).closed());
    captures.begin(second, 0, kGlobal, kSucceed);
    captures.end(rig.stream, kSucceed);
    EXPECT_TRUE(captures.any_open() && captures.gate(0).closed());
    captures.end(second, kSucceed);
    EXPECT_FALSE(captures.any_open() || captures.gate(0).closed());
  });
}

TEST(Captures, FailedCallsLeaveWhatTheDriverHas) {
  with_rig([](Rig& rig) {
    Captures& captures = rig.ordering.captures;
    const auto fail = [] { return CUDA_ERROR_INVALID_VALUE; };
    EXPECT_EQ(captures.begin(rig.stream, 0, kGlobal, fail), CUDA_ERROR_INVALID_VALUE);
    EXPECT_FALSE(captures.any_open() || captures.gate(0).closed());
    rig.while_capturing([&] {
      captures.end(rig.stream, fail);
      EXPECT_TRUE(captures.any_open());
    });
    captures.begin(rig.stream, 0, kGlobal, kSucceed);  // As if the driver had ended it already.
    captures.end(rig.stream, fail);
    EXPECT_FALSE(captures.any_open());
  });
}

TEST(Captures, ModeDecidesWhichThreadsAreForbidden) {
  with_rig([](Rig& rig) {
    for (const auto mode :
         {kGlobal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
      Captures captures;
      captures.begin(rig.stream, 0, mode, kSucceed);
      const auto forbids = [&] { return captures.may_forbid_caller(); };
      EXPECT_EQ(forbids(), mode != CU_STREAM_CAPTURE_MODE_RELAXED);
      EXPECT_EQ(std::async(std::launch::async, forbids).get(), mode == kGlobal);
    }
  });
}

TEST(Captures, StreamThatJoinsClosesItsOwnDevicesGate) {
  with_rig([](Rig& rig) {
    Captures& captures = rig.ordering.captures;
    CUstream outside = rig.new_stream();
    rig.while_capturing([&] {
      captures.maybe_join(outside, 1, kSucceed);
      captures.maybe_join(rig.stream, 2, kSucceed);
      captures.maybe_join(rig.stream, 2, kSucceed);
      EXPECT_FALSE(captures.gate(1).closed());
      EXPECT_TRUE(captures.gate(2).closed());
    });
    EXPECT_FALSE(captures.gate(2).closed());
  });
}

TEST(Captures, CaptureEndsWithItsContextOrItsPerThreadStream) {
  with_rig([](Rig& rig) {
    Captures captures;
    captures.begin(rig.stream, 0, kGlobal, kSucceed);
    captures.begin(CU_STREAM_PER_THREAD, 1, kGlobal, kSucceed);
    captures.thread_ended();
    EXPECT_FALSE(captures.gate(1).closed());
    captures.context_gone(rig.new_context());
    EXPECT_TRUE(captures.any_open());
    captures.context_gone(rig.context);
    EXPECT_FALSE(captures.any_open());
  });
}

TEST(Captures, DestroyingAStreamDoesNotEndTheCaptureOfTheNextWithItsHandle) {
  with_rig([](Rig& rig) {
    CUstream reused = rig.new_stream();
    Captures captures;
    captures.begin(rig.stream, 0, kGlobal, kSucceed);
    captures.end(reused, [&] { return captures.begin(reused, 0, kGlobal, kSucceed); });
    captures.end(rig.stream, kSucceed);
    EXPECT_TRUE(captures.any_open());
    captures.end(reused, kSucceed);
    EXPECT_FALSE(captures.any_open());
  });
}

}  // namespace
}  // namespace gpumem::test
