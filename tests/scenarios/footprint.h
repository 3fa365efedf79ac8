// For scenarios about how much memory is held. On a GPU they need the card to themselves.
#pragma once

#include "tests/support/scenario.h"
#include "tools/client/meter.h"

#define REQUIRE_AT_MOST(actual, bound)                                                           \
  do {                                                                                           \
    const auto most = static_cast<long long>(bound);                                             \
    ::gpumem::test::require_equal(std::max(static_cast<long long>(actual), most), most, #actual, \
                                  __FILE__, __LINE__);                                           \
  } while (false)

namespace gpumem::test {

// What every bound allows on top of plain CUDA's figure.
inline constexpr size_t kAllowance = 64 * kMiB;

inline int64_t peak_bound(int64_t plain) { return plain + plain / 4 + int64_t{kAllowance}; }

// One of the three kinds of memory that gpumem caches.
struct Source {
  enum class Kind { kDevice, kPinned, kAsync };
  Kind kind;

  std::string name() const;
  bool is_pinned() const { return kind == Kind::kPinned; }
  int64_t held(Meter& meter) const { return is_pinned() ? meter.pinned() : meter.card(); }

  CUresult try_take(CUdeviceptr* block, size_t bytes) const;
  CUdeviceptr take(size_t bytes) const;
  // After this, plain CUDA has given the blocks back.
  void give(const std::vector<CUdeviceptr>& blocks) const;
  // Takes `count` blocks and gives them back, `rounds` times.
  void cycle(size_t bytes, int rounds, size_t count = 1) const;
};
void PrintTo(const Source& source, std::ostream* out);  // NOLINT: GoogleTest's name.

inline constexpr Source kDeviceSource{Source::Kind::kDevice};
inline constexpr Source kPinnedSource{Source::Kind::kPinned};
inline constexpr Source kAsyncSource{Source::Kind::kAsync};

class EachSource : public testing::TestWithParam<Source> {};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_SOURCE(suite)                                                                   \
  using suite = EachSource;                                                                      \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(kDeviceSource, kPinnedSource, kAsyncSource), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

// A figure that a body returns, with gpumem's pooling off and with default settings.
struct Figures {
  int64_t plain = 0;
  int64_t pooled = 0;
};
Figures measure_both(const std::function<int64_t(Meter&)>& body);

// Leaves this much of the card, to the page.
void crowd_card_to(size_t room);

// Calls that got memory from the simulated driver.
uint64_t driver_allocations();

// Queues work that outlasts the rest of the scenario, so that the host runs ahead.
void keep_busy(CUstream stream);

// Puts the next work on `to` after all so far on `from`, by an event.
void hand_over(CUstream from, CUstream to);

}  // namespace gpumem::test
