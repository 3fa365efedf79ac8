// Copies to and from a spilled block, which the driver takes for the host's.
#include <array>
#include <cstring>
#include <numeric>

#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr size_t kCopied = 4 * kKiB;
constexpr std::array kOrders{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                             CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL,
                             CU_MEMCPY_SRC_ACCESS_ORDER_ANY};
using Bytes = std::vector<unsigned char>;

void with_spilled_block(const std::function<void(CUdeviceptr, CUstream)>& body) {
  const Outcome outcome = scenario({"GPUMEM_SPILL=64M", "GPUMEM_LIMIT=64M"}, [&] {
    device_block(64 * kMiB);
    body(device_block(2 * kMiB), new_stream());
  });
  EXPECT_GT(outcome.number("/devices/0/spill/peak_bytes"), 0);
}

// As two halves, each with attributes of its own.
CUresult copy_in_batch(CUdeviceptr to, CUdeviceptr from, CUmemcpySrcAccessOrder order,
                       CUstream stream) {
  std::array<CUdeviceptr, 2> targets{to, to + kCopied / 2};
  std::array<CUdeviceptr, 2> sources{from, from + kCopied / 2};
  std::array<size_t, 2> sizes{kCopied / 2, kCopied / 2};
  std::array<size_t, 2> firsts{0, 1};
  std::array<CUmemcpyAttributes, 2> attributes{};
  attributes[0].srcAccessOrder = attributes[1].srcAccessOrder = order;
  return cu.MemcpyBatchAsync(targets.data(), sources.data(), sizes.data(), 2, attributes.data(),
                             firsts.data(), 2, stream);
}

TEST(SpillCopies, BatchReadsItsSourceWhenTheProgramAsked) {
  with_spilled_block([](CUdeviceptr spilled, CUstream stream) {
    Bytes pageable(kCopied);
    for (void* host :
         {static_cast<void*>(pageable.data()), static_cast<void*>(pinned_block(kCopied))}) {
      for (const CUmemcpySrcAccessOrder order : kOrders) {
        trying(std::to_string(order) + (host == pageable.data() ? " pageable" : " pinned"));
        const auto set = [=](int value) { std::memset(host, value, kCopied); };
        set(0);
        fill(spilled, kCopied, 0, stream, 50);
        order == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM ? on_host(stream, [=] { set(order); })
                                                   : set(order);
        OK(copy_in_batch(spilled, address_of(host), order, stream));
        if (order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL) set(0);
        OK(cu.StreamSynchronize(stream));
        set(0);
        OK(copy_in_batch(address_of(host), spilled, order, stream));
        OK(cu.StreamSynchronize(stream));
        REQUIRE(std::memcmp(host, Bytes(kCopied, order).data(), kCopied) == 0);
      }
    }
  });
}

TEST(SpillCopies, BatchOfBoxesKeepsItsRowsAndLayers) {
  with_spilled_block([](CUdeviceptr spilled, CUstream stream) {
    constexpr CUextent3D kExtent{10, 3, 2};
    for (const CUmemcpySrcAccessOrder order : kOrders) {
      Bytes sent(kExtent.width * kExtent.height * kExtent.depth);
      std::iota(sent.begin(), sent.end(), int{order});
      Bytes back(sent.size());
      CUDA_MEMCPY3D_BATCH_OP copy{};
      copy.src.type = copy.dst.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
      copy.src.op.ptr = {address_of(sent.data()), 0, 0, {}};
      copy.dst.op.ptr = {spilled, 64, 4, {}};
      copy.extent = kExtent;
      copy.srcAccessOrder = order;
      OK(cu.Memcpy3DBatchAsync(1, &copy, 0, stream));
      OK(cu.StreamSynchronize(stream));
      unsigned char last = 0;
      OK(cu.MemcpyDtoH(&last, spilled + CUdeviceptr{64} * (4 + 2) + 9, 1));
      REQUIRE_EQ(last, sent.back());
      copy.src = copy.dst;
      copy.dst.op.ptr = {address_of(back.data()), 0, 0, {}};
      OK(cu.Memcpy3DBatchAsync(1, &copy, 0, stream));
      OK(cu.StreamSynchronize(stream));
      REQUIRE(back == sent);
    }
  });
}

TEST(SpillCopies, BatchPassesThroughAnArray) {
  NEEDS(on_gpu());
  with_spilled_block([](CUdeviceptr spilled, CUstream stream) {
    CUDA_MEMCPY3D_BATCH_OP copy{};
    copy.extent = {32, 32, 1};
    for (const CUmemcpySrcAccessOrder order : kOrders) {
      fill(spilled, kCopied, order, stream);
      OK(cu.StreamSynchronize(stream));
      copy.srcAccessOrder = order;
      copy.src = copy.dst = {CU_MEMCPY_OPERAND_TYPE_POINTER, {{spilled, 0, 0, {}}}};
      copy.dst.type = CU_MEMCPY_OPERAND_TYPE_ARRAY;
      copy.dst.op.array = {new_array(32, 32), {}};
      OK(cu.Memcpy3DBatchAsync(1, &copy, 0, stream));
      fill(spilled, kCopied, 0, stream);
      OK(cu.StreamSynchronize(stream));
      std::swap(copy.src, copy.dst);
      OK(cu.Memcpy3DBatchAsync(1, &copy, 0, stream));
      REQUIRE(holds(spilled, kCopied, order));
    }
  });
}

TEST(SpillCopies, BatchLeavesAnotherThreadsCaptureAlone) {
  with_spilled_block([](CUdeviceptr spilled, CUstream stream) {
    const Bytes pageable(kCopied, 1);
    CUstream captured = new_stream();
    OK(cu.StreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    on_another_thread([&] {
      OK(copy_in_batch(spilled, address_of(pageable.data()), CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                       stream));
    });
    OK(finish_capture(captured));
    REQUIRE(holds(spilled, kCopied, 0x01010101));
  });
}

TEST(SpillCopies, BatchThatTouchesNoSpilledBlockGoesToTheDriverWhole) {
  NEEDS_SIMULATOR();
  with_spilled_block([](CUdeviceptr /*spilled*/, CUstream stream) {
    copy_in_batch(address_of(pinned_block(kCopied)), address_of(pinned_block(kCopied)),
                  CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, stream);
    REQUIRE_EQ(sim->calls("cuMemcpyBatchAsync_v2"), 1);
    REQUIRE_EQ(sim->calls("cuMemcpyAsync"), 0);
  });
}

TEST(SpillCopies, BatchOnTheProgramsMappingsIsSplitOnlyWhereItReachesOneThatSpilled) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_SPILL=64M", "GPUMEM_LIMIT=64M"}, [] {
    constexpr size_t kEach = 64 * kMiB;
    const CUdeviceptr start = two_mappings_in_a_row(kEach);
    const CUdeviceptr host = address_of(pinned_block(kCopied));
    for (const size_t before_the_seam : {kCopied, kCopied * 3 / 4}) {
      copy_in_batch(start + kEach - before_the_seam, host, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                    new_stream());
      REQUIRE_EQ(sim->calls("cuMemcpyBatchAsync_v2"), 1);
    }
    REQUIRE_EQ(sim->calls("cuMemcpyAsync"), 2);
  });
}

TEST(SpillCopies, FaultyBatchGetsTheDriversAnswer) {
  with_spilled_block([](CUdeviceptr spilled, CUstream stream) {
    const CUdeviceptr host = address_of(pinned_block(kCopied));
    const CUresult refusal = on_gpu() ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_NOT_SUPPORTED;
    for (const auto& [order, on] : {std::pair(CU_MEMCPY_SRC_ACCESS_ORDER_INVALID, stream),
                                    std::pair(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, CUstream{})}) {
      if (!on_gpu()) sim->fail("cuMemcpyBatchAsync_v2", 1, refusal);
      REQUIRE_EQ(copy_in_batch(spilled, host, order, on), refusal);
    }
    OK(cu.CtxSetCurrent(nullptr));
    if (!on_gpu()) sim->fail("cuMemcpyBatchAsync_v2", 1, refusal);
    REQUIRE_EQ(copy_in_batch(spilled, host, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, stream), refusal);
  });
}

}  // namespace
}  // namespace gpumem::test
