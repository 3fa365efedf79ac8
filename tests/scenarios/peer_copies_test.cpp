// Several GPUs, with a copy between them in flight when a block is freed.
#include "tests/support/scenario.h"

namespace gpumem::test {
namespace {

constexpr const char* kThreeCards = "GPUSIM_DEVICES=3";
constexpr size_t kCopiedBytes = 64 * kKiB;

struct Card {
  CUcontext context;
  CUstream stream;

  CUdeviceptr block_of(int value, bool async = false) const {
    OK(cu.CtxSetCurrent(context));
    const CUdeviceptr block =
        async ? async_block(kCopiedBytes, stream) : device_block(kCopiedBytes);
    fill(block, kCopiedBytes, value, stream);
    OK(cu.StreamSynchronize(stream));
    return block;
  }

  bool has(CUdeviceptr block, int value) const {
    OK(cu.CtxSetCurrent(context));
    return holds(block, kCopiedBytes, value);
  }
};

std::vector<Card> three_cards(bool with_access) {
  std::vector<Card> cards;
  for (int ordinal = 0; ordinal < 3; ++ordinal) {
    CUcontext context = use_device(ordinal);
    cards.push_back({context, new_stream()});
  }
  for (const Card& card : cards) {
    OK(cu.CtxSetCurrent(card.context));
    for (const Card& peer : cards) {
      if (with_access && &peer != &card) OK(cu.CtxEnablePeerAccess(peer.context, 0));
    }
  }
  return cards;
}

// Each copies from card 0 to card 1, and is started by the card that it is given.
using PeerCopy = std::function<CUresult(CUdeviceptr to, CUdeviceptr from, const Card& starter)>;

std::vector<std::pair<std::string, PeerCopy>> peer_copies(CUcontext target, CUcontext source) {
  return {{"cuMemcpyPeerAsync",
           [=](CUdeviceptr to, CUdeviceptr from, const Card& starter) {
             return cu.MemcpyPeerAsync(to, target, from, source, kCopiedBytes, starter.stream);
           }},
          {"cuMemcpyPeer",
           [=](CUdeviceptr to, CUdeviceptr from, const Card& /*starter*/) {
             return cu.MemcpyPeer(to, target, from, source, kCopiedBytes);
           }},
          {"cuMemcpy3DPeerAsync",
           [=](CUdeviceptr to, CUdeviceptr from, const Card& starter) {
             CUDA_MEMCPY3D_PEER box{};
             box.dstMemoryType = box.srcMemoryType = CU_MEMORYTYPE_DEVICE;
             box.dstContext = target;
             box.srcContext = source;
             box.dstDevice = to;
             box.srcDevice = from;
             box.Depth = box.Height = box.dstHeight = box.srcHeight = 2;
             box.WidthInBytes = box.dstPitch = box.srcPitch = kCopiedBytes / 4;
             return cu.Memcpy3DPeerAsync(&box, starter.stream);
           }},
          {"cuMemcpyAsync",
           [](CUdeviceptr to, CUdeviceptr from, const Card& starter) {
             return cu.MemcpyAsync(to, from, kCopiedBytes, starter.stream);
           }},
          {"cuMemcpyDtoDAsync",
           [](CUdeviceptr to, CUdeviceptr from, const Card& starter) {
             return cu.MemcpyDtoDAsync(to, from, kCopiedBytes, starter.stream);
           }},
          {"cuMemcpyDtoD", [](CUdeviceptr to, CUdeviceptr from, const Card& /*starter*/) {
             return cu.MemcpyDtoD(to, from, kCopiedBytes);
           }}};
}

TEST_P(Everywhere, FreeOfEitherEndWaitsForAPeerCopy) {
  NEEDS(!on_gpu() && free_orders_streams());
  for (const bool with_access : {true, false}) {
    run(
        [&] {
          const std::vector<Card> cards = three_cards(with_access);
          for (const auto& [name, copy] : peer_copies(cards[1].context, cards[0].context)) {
            for (size_t starter = 0; starter < cards.size(); ++starter) {
              trying(name + " on card " + std::to_string(starter) +
                     (with_access ? ", with access" : ""));
              CUdeviceptr from = cards[0].block_of(1);
              const CUdeviceptr to = cards[1].block_of(0);
              OK(cu.CtxSetCurrent(cards[starter].context));
              OK(copy(to, from, cards[starter]));
              OK(cu.MemFree(from));
              from = cards[0].block_of(2);
              REQUIRE(cards[1].has(to, 1));

              OK(cu.CtxSetCurrent(cards[starter].context));
              OK(copy(to, from, cards[starter]));
              OK(cu.MemFree(to));
              const CUdeviceptr next = cards[1].block_of(3);
              sim->step();
              REQUIRE(cards[1].has(next, 3));
            }
          }
        },
        {kThreeCards});
  }
}

TEST_P(Everywhere, AsyncFreeBehindAPeerCopyIsNotReusedOrReleasedEarly) {
  NEEDS_SIMULATOR();
  run(
      [] {
        const std::vector<Card> cards = three_cards(false);
        const Card& owner = cards[0];
        const Card& peer = cards[1];
        OK(cu.CtxSetCurrent(peer.context));
        CUevent copied = new_event(CU_EVENT_DISABLE_TIMING);
        OK(cu.CtxSetCurrent(owner.context));
        CUstream freeing = new_stream();
        for (const bool async : {true, false}) {
          for (CUstream stream : {peer.stream, freeing}) {
            const CUdeviceptr from = owner.block_of(1, async);
            const CUdeviceptr to = peer.block_of(0, async);
            OK(cu.MemcpyPeerAsync(to, peer.context, from, owner.context, kCopiedBytes,
                                  peer.stream));
            OK(cu.EventRecord(copied, peer.stream));
            OK(cu.StreamWaitEvent(stream, copied, 0));
            OK(cu.MemFreeAsync(from, stream));
            OK(cu.MemPoolTrimTo(default_pool(0), 0));
            owner.block_of(2, async);
            REQUIRE(peer.has(to, 1));
          }
        }
      },
      {kThreeCards});
}

TEST_P(Everywhere, PinnedFreeWaitsForAnotherCardsCopy) {
  NEEDS(!on_gpu() && free_blocks_the_host());
  run(
      [] {
        const std::vector<Card> cards = three_cards(false);
        const CUdeviceptr to = cards[2].block_of(0);
        for (const BlockKind& kind : waiting_kinds()) {
          if (!kind.pinned) continue;
          for (const Card& freeing : cards) {
            OK(cu.CtxSetCurrent(cards[0].context));
            const CUdeviceptr block = kind.make();
            OK(cu.MemcpyHtoDAsync(to, pointer_to(block), kKiB, cards[2].stream));
            OK(cu.CtxSetCurrent(freeing.context));
            OK(kind.free(block));
            OK(cu.StreamQuery(cards[2].stream));
          }
        }
      },
      {kThreeCards});
}

TEST_P(Everywhere, DeviceFreeDoesNotWaitForACardThatCannotReachIt) {
  NEEDS(!is("Arena") && !is("DriverPool"));  // These wait, as any card could be copying.
  NEEDS_SIMULATOR();
  run(
      [] {
        const std::vector<Card> cards = three_cards(false);
        const CUdeviceptr block = cards[0].block_of(1);
        OK(cu.MemsetD8Async(cards[1].block_of(0), 1, kKiB, cards[1].stream));
        OK(cu.MemFree(block));
        REQUIRE_EQ(cu.StreamQuery(cards[1].stream), CUDA_ERROR_NOT_READY);
      },
      {kThreeCards});
}

}  // namespace
}  // namespace gpumem::test
