// A `ulimit -v` that suits plain CUDA is enough. The real driver's own needs vary, so these run on
// the simulated one, and tests/gpu/conformance has a case for a GPU.
// A sanitizer needs addresses of its own at any time.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#include <sys/resource.h>

#include "tests/scenarios/footprint.h"

namespace gpumem::test {
namespace {

FOR_EACH_SOURCE(AddressLimit);

// Leaves addresses for 2 GiB of blocks, and for a few threads' stacks and heaps.
void with_few_addresses(const Body& body, size_t card = 80 * kGiB, size_t more = 0) {
  for (const char* pooling : {"GPUMEM_USE_POOL=0", "GPUMEM_USE_POOL=1"}) {
    scenario({pooling, "GPUSIM_MEMORY=" + std::to_string(card)}, [&] {
      trying(pooling);
      size_t pages = 0;
      std::ifstream("/proc/self/statm") >> pages;
      const rlimit limit{pages * sysconf(_SC_PAGESIZE) + 2 * kGiB + 512 * kMiB + more,
                         RLIM_INFINITY};
      OK(setrlimit(RLIMIT_AS, &limit));
      body();
    });
  }
}

TEST_P(AddressLimit, SmallAsyncBlocksLeaveTheRest) {
  NEEDS_SIMULATOR();
  with_few_addresses([&] {
    for (int count = 0; count < 32; ++count) async_block(kMiB, new_stream());
    GetParam().take(2 * kGiB);
  });
}

TEST_P(AddressLimit, IdleBlocksGiveUpTheirAddresses) {
  NEEDS_SIMULATOR();
  for (const Source& first : {kDeviceSource, kPinnedSource, kAsyncSource}) {
    with_few_addresses([&] {
      trying("after " + first.name());
      first.cycle(500 * kMiB, 4, 4);
      GetParam().take(2 * kGiB);
    });
  }
}

TEST_P(AddressLimit, BufferThatGrowsDoesNotUseThemUp) {
  NEEDS_SIMULATOR();
  const auto grow = [&] {
    for (size_t bytes = 128 * kMiB; bytes <= 2 * kGiB; bytes += 128 * kMiB) {
      GetParam().cycle(bytes, 3);
      GetParam().take(kMiB);
    }
  };
  // The real driver's pool reserves twice the card, so a limit that suits it has that much more.
  constexpr size_t kCard = 4 * kGiB;
  with_few_addresses(grow, kCard, GetParam().kind == Source::Kind::kAsync ? 2 * kCard : 0);
}

TEST_P(AddressLimit, RequestBeyondItFailsAndDoesNoHarm) {
  NEEDS_SIMULATOR();
  with_few_addresses([&] {
    CUdeviceptr block = 0;
    REQUIRE_EQ(GetParam().try_take(&block, 4 * kGiB), CUDA_ERROR_OUT_OF_MEMORY);
    GetParam().take(2 * kGiB);
  });
}

TEST(Addresses, LimitThatIsFarAwayChangesNothing) {
  NEEDS_SIMULATOR();
  const Outcome outcome = scenario({}, [] {
    const rlimit limit{size_t{1} << 47, RLIM_INFINITY};
    OK(setrlimit(RLIMIT_AS, &limit));
    kAsyncSource.cycle(256 * kMiB, 3);
    kDeviceSource.cycle(2 * kGiB, 3);
    keep_busy(new_stream());
    device_block(3 * kGiB);
  });
  EXPECT_EQ(outcome.number("/devices/0/forwarded"), 0);
}

TEST(Addresses, AreReservedAsTheyAreNeeded) {
  NEEDS_SIMULATOR();
  scenario({"GPUSIM_MEMORY=" + std::to_string(80 * kGiB)}, [] {
    for (size_t live = 0; live < 4 * kGiB; live += 32 * kMiB) {
      async_block(32 * kMiB, nullptr);
      REQUIRE_AT_MOST(sim->reserved_addresses(), 4 * live + 80 * kGiB / 4);
    }
  });
}

}  // namespace
}  // namespace gpumem::test
#endif
