// Processes that share a card.
#include <array>

#include "tests/scenarios/neighbour.h"

namespace gpumem::test {
namespace {

TEST(Neighbours, FourProcessesTakeTurnsAtNearlyAllOfTheCard) {
  bare_scenario({"GPUMEM_IDLE_RELEASE=off"}, [] {
    load_shared_card();
    const auto turn = [] {
      size_t total = 0;
      OK(cu.DeviceTotalMem(&total, 0));
      // Of what was free with four contexts and nothing cached.
      const size_t piece = (total - (on_gpu() ? 3 * kGiB : 32 * kMiB)) / 100 * 96 / 48;
      std::vector<CUdeviceptr> blocks;
      for (int count = 0; count < 24; ++count) {
        blocks.push_back(device_block(piece));
        blocks.push_back(async_block(piece, nullptr));
      }
      for (size_t i = 0; i < blocks.size(); ++i)
        OK(i % 2 == 0 ? cu.MemFree(blocks[i]) : cu.MemFreeAsync(blocks[i], nullptr));
    };
    const std::array<Neighbour, 4> all{Neighbour(turn), Neighbour(turn), Neighbour(turn),
                                       Neighbour(turn)};
    for (const Neighbour& each : all) each.await();
    for (int round = 0; round < 2; ++round) {
      for (const Neighbour& each : all) each.take_turn();
    }
  });
}

TEST(Neighbours, DeadOrStoppedOnesHoldNobodyUp) {
  NEEDS_SIMULATOR();
  bare_scenario({"GPUMEM_IDLE_RELEASE=off"}, [] {
    load_shared_card();
    const auto cache = [] {
      for (int round = 0; round < 2; ++round) OK(cu.MemFree(device_block(300 * kMiB)));
    };
    Neighbour dead([] {});
    const Neighbour stopped([] {});
    const Neighbour holding(cache);
    for (const Neighbour* each : std::array<const Neighbour*, 3>{&dead, &stopped, &holding}) {
      each->await();
      each->take_turn();
    }
    dead.end();
    stopped.stop();
    use_device();
    device_block(free_bytes() + 200 * kMiB);
  });
}

TEST(Neighbours, OnlyTheirUserCanReachThem) {
  scenario({}, [] {
    const std::filesystem::path folder = "/tmp/gpumem-" + std::to_string(geteuid());
    REQUIRE(std::filesystem::status(folder).permissions() == std::filesystem::perms::owner_all);
  });
}

}  // namespace
}  // namespace gpumem::test
