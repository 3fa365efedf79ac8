// Async memory is reused along the program's events, and only where they order its uses.
#include <map>
#include <random>

#include "tests/scenarios/footprint.h"

namespace gpumem::test {
namespace {

using Link = std::function<void(CUstream from, CUstream to)>;

void link_by(CUevent event, CUstream from, CUstream to) {
  OK(cu.EventRecord(event, from));
  OK(cu.StreamWaitEvent(to, event, 0));
}

// The first stream allocates, the second frees, and the rest pass the turn back to the first.
void require_ring_reuses_its_buffer(const std::vector<CUstream>& ring, const Link& link) {
  constexpr size_t kBuffer = 128 * kMiB;
  Meter meter(cu);
  keep_busy(ring[0]);
  for (int round = 0; round < 12; ++round) {
    const CUdeviceptr buffer = async_block(kBuffer, ring[0]);
    fill(buffer, kBuffer, round, ring[0]);
    link(ring[0], ring[1]);
    fill(buffer, kBuffer, -round, ring[1]);
    OK(cu.MemFreeAsync(buffer, ring[1]));
    for (size_t i = 1; i < ring.size(); ++i) link(ring[i], ring[(i + 1) % ring.size()]);
    REQUIRE_AT_MOST(meter.card(), kBuffer + kAllowance);
  }
}

TEST(EventReuse, FollowsAChainOfAnyLength) {
  for (const size_t length : {2, 3, 12}) {
    scenario({}, [&] {
      trying(std::to_string(length) + " streams");
      std::vector<CUstream> ring(length);
      std::generate(ring.begin(), ring.end(), new_stream);
      require_ring_reuses_its_buffer(ring, std::bind_front(link_by, new_event()));
    });
  }
}

TEST(EventReuse, FollowsAChainThroughAnyKindOfStream) {
  for (CUstream special : {CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    for (size_t place = 0; place < 3; ++place) {
      scenario({}, [&] {
        trying("stream " + std::to_string(address_of(special)) + " at " + std::to_string(place));
        std::vector<CUstream> ring{new_stream(), new_stream(), new_stream()};
        ring[place] = special;
        require_ring_reuses_its_buffer(ring, std::bind_front(link_by, new_event()));
      });
    }
  }
}

TEST(EventReuse, FollowsAnEventHoweverItIsUsed) {
  const std::map<std::string, Link> links{
      {"destroyed after the wait",
       [](CUstream from, CUstream to) {
         CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
         link_by(event, from, to);
         OK(cu.EventDestroy(event));
       }},
      {"recorded with flags",
       [](CUstream from, CUstream to) {
         CUevent event = new_event();
         OK(cu.EventRecordWithFlags(event, from, CU_EVENT_RECORD_DEFAULT));
         OK(cu.StreamWaitEvent(to, event, 0));
       }},
      {"on another thread",
       [](CUstream from, CUstream to) { on_another_thread([=] { hand_over(from, to); }); }},
      {"through a stream that is then destroyed", [](CUstream from, CUstream to) {
         CUstream between = new_stream();
         hand_over(from, between);
         hand_over(between, to);
         OK(cu.StreamDestroy(between));
       }}};
  for (const auto& link : links) {
    scenario({"GPUSIM_TRAITS=reuse_events"}, [&] {
      trying(link.first);
      require_ring_reuses_its_buffer({new_stream(), new_stream()}, link.second);
    });
  }
}

// `freer` frees a block that a slow kernel still writes. No shape puts `taker` after that kernel.
struct Handover {
  size_t bytes;
  CUstream freer = new_stream();
  CUstream taker = new_stream();
  CUstream third = new_stream();
  CUevent event = new_event(CU_EVENT_DISABLE_TIMING);

  void use_and_free(CUdeviceptr block) const {
    slow_fill(block, bytes, -1, freer);
    OK(cu.MemFreeAsync(block, freer));
  }
  void free() const { use_and_free(async_block(bytes, freer)); }
  void record(CUstream stream) const { OK(cu.EventRecord(event, stream)); }
  void wait(CUstream stream) const { OK(cu.StreamWaitEvent(stream, event, 0)); }
  static void replace(CUstream& stream) {
    OK(cu.StreamDestroy(stream));
    stream = new_stream();
  }
};

using UnorderedShapes = std::map<std::string, std::function<void(Handover&)>>;

void require_no_reuse_in(const UnorderedShapes& shapes) {
  for (const auto& shape : shapes) {
    for (const size_t bytes : {4 * kKiB, 6 * kMiB, 80 * kMiB}) {
      scenario({"GPUSIM_TRAITS=reuse_events"}, [&] {
        trying(shape.first + ", " + std::to_string(bytes) + " bytes");
        Handover h{bytes};
        for (int round = 0; round < 3; ++round)
          OK(cu.MemFreeAsync(async_block(bytes, h.freer), h.freer));
        shape.second(h);
        std::map<CUdeviceptr, size_t> taken;
        for (const size_t each : {2 * bytes, bytes, bytes, bytes}) {
          const CUdeviceptr block = async_block(each, h.taker);
          fill(block, each, 1, h.taker);
          taken[block] = each;
        }
        for (const auto& [block, size] : taken) REQUIRE(holds(block, size, 1));
      });
    }
  }
}

// The simulated driver runs no graph, so only gpumem sees the launch.
TEST(EventReuse, OutlastsTheLaunchOfAGraphUnlessAGraphMayRecordEvents) {
  NEEDS_SIMULATOR();
  for (const unsigned flags : {CU_EVENT_RECORD_DEFAULT, CU_EVENT_RECORD_EXTERNAL}) {
    scenario({}, [&] {
      CUstream captured = new_stream();
      OK(cu.StreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
      OK(cu.EventRecordWithFlags(new_event(), captured, flags));
      OK(finish_capture(captured));
      CUstream user = new_stream();
      CUstream next = new_stream();
      CUevent event = new_event();
      keep_busy(user);
      const CUdeviceptr block = async_block(64 * kMiB, user);
      OK(cu.MemFreeAsync(block, user));
      OK(cu.EventRecord(event, user));
      reinterpret_cast<PFN_cuGraphLaunch_v10000>(cu.find("cuGraphLaunch", 10000))(nullptr,
                                                                                  captured);
      OK(cu.StreamWaitEvent(next, event, 0));
      REQUIRE_EQ(async_block(64 * kMiB, next) == block, flags == CU_EVENT_RECORD_DEFAULT);
    });
  }
}

// The simulated driver lacks this launch, so only gpumem sees it.
TEST(EventReuse, ForgetsAnEventThatALaunchRecords) {
  NEEDS_SIMULATOR();
  for (const auto id :
       {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT}) {
    scenario({}, [&] {
      CUstream user = new_stream();
      CUstream next = new_stream();
      CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
      keep_busy(user);
      const CUdeviceptr block = async_block(64 * kMiB, user);
      OK(cu.MemFreeAsync(block, user));
      OK(cu.EventRecord(event, user));
      CUlaunchAttribute attribute{};
      attribute.id = id;
      attribute.value.programmaticEvent.event = attribute.value.launchCompletionEvent.event = event;
      CUlaunchConfig config{};
      config.attrs = &attribute;
      config.numAttrs = 1;
      reinterpret_cast<PFN_cuLaunchKernelEx_v11060>(cu.find("cuLaunchKernelEx", 11060))(
          &config, nullptr, nullptr, nullptr);
      OK(cu.StreamWaitEvent(next, event, 0));
      REQUIRE(async_block(64 * kMiB, next) != block);
    });
  }
}

TEST(EventReuse, StreamThatIsPolledToItsEndLeavesItsMemoryToOthers) {
  scenario({}, [] {
    Meter meter(cu);
    keep_busy(new_stream());
    for (int count = 0; count < 16; ++count) {
      CUstream stream = new_stream();
      for (int round = 0; round < 10; ++round) {
        const CUdeviceptr block = async_block(24 * kMiB, stream);
        fill(block, kKiB, round, stream);
        OK(cu.MemFreeAsync(block, stream));
      }
      while (cu.StreamQuery(stream) != CUDA_SUCCESS) on_gpu() ? void() : sim->step();
    }
    REQUIRE_AT_MOST(meter.card(), peak_bound(24 * kMiB));
  });
}

TEST(EventReuse, TakesNothingThatWasFreedAfterTheRecord) {
  require_no_reuse_in({
      {"freed before the wait",
       [](Handover& h) {
         h.record(h.freer);
         h.free();
         h.wait(h.taker);
       }},
      {"freed after the wait",
       [](Handover& h) {
         h.record(h.freer);
         h.wait(h.taker);
         h.free();
       }},
      {"recorded again after the wait",
       [](Handover& h) {
         h.record(h.freer);
         h.wait(h.taker);
         h.free();
         h.record(h.freer);
       }},
      {"freed, taken again and freed again",
       [](Handover& h) {
         h.free();
         h.record(h.freer);
         h.free();
         h.wait(h.taker);
       }},
      {"beside a block that was freed before",
       [](Handover& h) {
         const CUdeviceptr early = async_block(h.bytes, h.freer);
         const CUdeviceptr late = async_block(h.bytes, h.freer);
         h.use_and_free(early);
         h.record(h.freer);
         h.use_and_free(late);
         h.wait(h.taker);
       }},
  });
}

TEST(EventReuse, ForgetsARecordThatWasReplaced) {
  require_no_reuse_in({
      {"on another stream",
       [](Handover& h) {
         h.free();
         h.record(h.freer);
         h.record(h.third);
         h.wait(h.taker);
       }},
      {"with flags",
       [](Handover& h) {
         h.free();
         h.record(h.freer);
         OK(cu.EventRecordWithFlags(h.event, h.third, CU_EVENT_RECORD_DEFAULT));
         h.wait(h.taker);
       }},
      {"on another thread's own stream",
       [](Handover& h) {
         h.free();
         h.record(h.freer);
         on_another_thread([&] { h.record(CU_STREAM_PER_THREAD); });
         h.wait(h.taker);
       }},
      {"by a new event with the same handle",
       [](Handover& h) {
         h.free();
         h.record(h.freer);
         OK(cu.EventDestroy(h.event));
         h.event = new_event();
         h.wait(h.taker);
       }},
  });
}

TEST(EventReuse, TakesOnlyWhatAContextsEventCovers) {
  // A green context's event covers none of its primary context's streams.
  const auto replace_by_green = [](Handover& h, bool by_green_call) {
    const Green green = new_green_context();
    h.free();
    h.record(h.freer);
    OK(by_green_call ? cu.GreenCtxRecordEvent(green.handle, h.event)
                     : cu.CtxRecordEvent(green.context, h.event));
    h.wait(h.taker);
  };
  require_no_reuse_in({
      {"recorded before the free",
       [](Handover& h) {
         OK(cu.CtxRecordEvent(current_context(), h.event));
         h.free();
         h.wait(h.taker);
       }},
      {"cuCtxRecordEvent", [&](Handover& h) { replace_by_green(h, false); }},
      {"cuGreenCtxRecordEvent", [&](Handover& h) { replace_by_green(h, true); }},
  });
}

TEST(EventReuse, FollowsNoChainThatIsBroken) {
  require_no_reuse_in({
      {"another stream waits",
       [](Handover& h) {
         h.free();
         link_by(h.event, h.freer, h.third);
       }},
      {"the wait goes the other way",
       [](Handover& h) {
         h.free();
         link_by(h.event, h.taker, h.freer);
       }},
      {"the links are made in the wrong order",
       [](Handover& h) {
         h.free();
         h.record(h.third);
         hand_over(h.freer, h.third);
         h.wait(h.taker);
       }},
      {"another stream that waited takes the block first",
       [](Handover& h) {
         h.free();
         h.record(h.freer);
         h.wait(h.taker);
         h.wait(h.third);
         h.freer = h.third;
         h.free();
       }},
      {"a new stream has the handle of the one that waited",
       [](Handover& h) {
         h.free();
         link_by(h.event, h.freer, h.taker);
         Handover::replace(h.taker);
       }},
      {"a new stream has the handle of the one that recorded",
       [](Handover& h) {
         h.free();
         h.record(h.freer);
         Handover::replace(h.freer);
         h.free();
         h.wait(h.taker);
       }},
      {"another thread's own stream waits",
       [](Handover& h) {
         h.free();
         h.record(h.freer);
         on_another_thread([&] { h.wait(CU_STREAM_PER_THREAD); });
         h.taker = CU_STREAM_PER_THREAD;
       }},
  });
}

TEST(EventReuse, FollowsNoCallThatFailed) {
  NEEDS_SIMULATOR();
  require_no_reuse_in({
      {"the record",
       [](Handover& h) {
         h.free();
         sim->fail("cuEventRecord", 1, CUDA_ERROR_INVALID_VALUE);
         REQUIRE_EQ(cu.EventRecord(h.event, h.freer), CUDA_ERROR_INVALID_VALUE);
         h.wait(h.taker);
       }},
      {"the wait",
       [](Handover& h) {
         h.free();
         h.record(h.freer);
         sim->fail("cuStreamWaitEvent", 1, CUDA_ERROR_INVALID_VALUE);
         REQUIRE_EQ(cu.StreamWaitEvent(h.taker, h.event, 0), CUDA_ERROR_INVALID_VALUE);
       }},
  });
}

// `program` runs on one stream while the host runs ahead, and returns its most live bytes. The
// simulated pool neither splits nor joins blocks, so there the live bytes stand for its peak.
void expect_one_stream_within_bound(const std::function<size_t(CUstream)>& program) {
  const Figures peak = measure_both([&](Meter& meter) {
    CUstream stream = new_stream();
    keep_busy(stream);
    const auto live = static_cast<int64_t>(program(stream));
    meter.sample();
    const bool is_plain = std::string_view(std::getenv("GPUMEM_USE_POOL")) == "0";
    return is_plain && !on_gpu() ? live : meter.card_peak();
  });
  EXPECT_LE(peak.pooled, peak_bound(peak.plain));
}

CUdeviceptr filled_block(size_t bytes, CUstream stream) {
  const CUdeviceptr block = async_block(bytes, stream);
  fill(block, bytes, 1, stream);
  return block;
}

TEST(OneStreamAhead, BufferThatGrowsReusesItsMemory) {
  expect_one_stream_within_bound([](CUstream stream) {
    for (size_t bytes = 20 * kMiB; bytes <= 600 * kMiB; bytes += 20 * kMiB)
      OK(cu.MemFreeAsync(filled_block(bytes, stream), stream));
    return 600 * kMiB;
  });
}

TEST(OneStreamAhead, HolesServeALargerBlock) {
  expect_one_stream_within_bound([](CUstream stream) {
    std::vector<CUdeviceptr> blocks(16);
    for (CUdeviceptr& block : blocks) block = filled_block(64 * kMiB, stream);
    for (size_t i = 0; i < blocks.size(); i += 2) OK(cu.MemFreeAsync(blocks[i], stream));
    filled_block(512 * kMiB, stream);
    return kGiB;
  });
}

TEST(MovedChunks, GoBackAlthoughTheStreamThatAskedNeverFrees) {
  scenario({"GPUSIM_MEMORY=" + std::to_string(16 * kGiB)}, [] {
    Meter meter(cu);
    CUstream maker = new_stream();
    CUstream user = new_stream();
    keep_busy(new_stream());
    std::vector<CUdeviceptr> blocks(8);
    for (CUdeviceptr& block : blocks) block = async_block(128 * kMiB, maker);
    hand_over(maker, user);
    for (size_t i = 0; i < blocks.size(); i += 2)
      OK(cu.MemFreeAsync(std::exchange(blocks[i], 0), user));
    let_work_end();
    blocks.push_back(async_block(512 * kMiB, maker));
    REQUIRE_AT_MOST(meter.card(), kGiB + kAllowance);
    hand_over(maker, user);
    for (const CUdeviceptr block : blocks) OK(cu.MemFreeAsync(block, user));
    OK(cu.StreamSynchronize(user));
    REQUIRE_AT_MOST(meter.card(), kAllowance);
  });
}

// The stream has so many fences outstanding that its last is moved behind later work.
TEST(MovedChunks, GoBackAlthoughTheirNewAddressesAreFreeFirst) {
  NEEDS_SIMULATOR();
  scenario({"GPUMEM_IDLE_RELEASE=50ms"}, [] {
    Meter meter(cu);
    CUstream maker = new_stream();
    CUstream user = new_stream();
    std::vector<CUdeviceptr> blocks(48);
    for (CUdeviceptr& block : blocks) fill(block = async_block(64 * kMiB, maker), kKiB, 1, maker);
    for (size_t i = 0; i < blocks.size(); i += 2)
      OK(cu.MemFreeAsync(std::exchange(blocks[i], 0), maker));
    blocks.push_back(async_block(24 * 64 * kMiB, maker));
    hand_over(maker, user);
    for (const CUdeviceptr block : blocks) OK(cu.MemFreeAsync(block, user));
    sim->hold(maker);
    OK(cu.StreamDestroy(maker));
    OK(cu.StreamSynchronize(user));
    OK(cu.MemPoolTrimTo(default_pool(), 0));
    sim->release();
    OK(cu.CtxSynchronize());
    REQUIRE(eventually([&] { return meter.card() == 0; }));
  });
}

TEST(OneStreamAhead, RandomSizesStayWithinTheBound) {
  expect_one_stream_within_bound([](CUstream stream) {
    std::mt19937 random(4);
    std::vector<std::pair<CUdeviceptr, size_t>> blocks(6);
    size_t live = 0;
    size_t most = 0;
    for (size_t turn = 0; turn < 120; ++turn) {
      auto& [block, bytes] = blocks[random() % blocks.size()];
      OK(cu.MemFreeAsync(block, stream));
      live -= bytes;
      bytes = (1 + random() % (100 + 2 * turn)) * kMiB;
      block = filled_block(bytes, stream);
      most = std::max(most, live += bytes);
    }
    return most;
  });
}

}  // namespace
}  // namespace gpumem::test
