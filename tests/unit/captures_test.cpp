#include "core/order/captures.h"

#include <gtest/gtest.h>

namespace gpumem::test {
namespace {

TEST(Captures, DestroyingAStreamDoesNotEndTheCaptureOfTheNextWithItsHandle) {
  driver.cuStreamGetCtx = [](CUstream /*stream*/, CUcontext* /*context*/) { return CUDA_SUCCESS; };
  const auto succeed = [] { return CUDA_SUCCESS; };
  auto* const reused = static_cast<CUstream>(to_pointer(0x1000));
  auto* const other = static_cast<CUstream>(to_pointer(0x2000));
  Captures captures;
  captures.begin(other, 0, CU_STREAM_CAPTURE_MODE_GLOBAL, succeed);
  captures.end(reused,
               [&] { return captures.begin(reused, 0, CU_STREAM_CAPTURE_MODE_GLOBAL, succeed); });
  captures.end(other, succeed);
  EXPECT_TRUE(captures.any_open());
  captures.end(reused, succeed);
  EXPECT_FALSE(captures.any_open());
}

}  // namespace
}  // namespace gpumem::test
