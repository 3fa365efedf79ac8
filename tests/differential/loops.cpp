#include "tests/differential/loops.h"

#include <algorithm>
#include <array>
#include <random>

#include "tests/differential/steps.h"

namespace gpumem::differential {
namespace {

const Choices kOwnStreams{"s0", "s1", "s2", "blocking0", "per_thread"};
const Choices kLastingBlocks{"b5", "b6", "b7"};

// Each loop frees what it took, but for the lasting blocks and for batches.
class Loops {
 public:
  explicit Loops(uint64_t seed) : random_(seed) {
    sizes_.insert(sizes_.end(), kMoreSizes.begin(), kMoreSizes.end());
    std::sort(sizes_.begin(), sizes_.end(), [](const auto& one, const auto& other) {
      return std::stoul(one) < std::stoul(other);
    });
    if (seed % 2 == 1) add("crowd");
  }

  Program run(size_t steps) {
    constexpr std::array kShapes{&Loops::temporaries, &Loops::temporaries, &Loops::relay,
                                 &Loops::batches,     &Loops::requests,    &Loops::lasting_block};
    add("look_for_leaks");
    while (program_.size() < steps) {
      (this->*kShapes.at(below(kShapes.size())))();
      if (below(4) == 0) free_everything();
    }
    free_everything();
    return program_;
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }
  std::string pick(const Choices& choices) { return choices[below(choices.size())]; }
  size_t large_size() { return sizes_.size() - 1 - below(kMoreSizes.size()); }
  size_t any_size() { return below(2) == 0 ? large_size() : below(sizes_.size()); }

  void add(const char* kind, const Operands& operands = {}, const char* thread = "t0") {
    program_.push_back({thread, "c0", kind, operands});
  }

  // A few blocks in each round, whose sizes stay the same, grow or are drawn anew.
  void temporaries() {
    const bool is_async = below(2) == 0;
    const bool runs_ahead = below(2) == 0;
    const size_t trend = below(3);
    const std::string stream = pick(kOwnStreams);
    std::vector<size_t> sizes(1 + below(4));
    for (size_t& size : sizes) size = any_size();
    for (size_t rounds = 1 + below(8); rounds > 0; --rounds) {
      Choices blocks(kBlocks.begin(), kBlocks.begin() + sizes.size());
      for (size_t i = 0; i < sizes.size(); ++i) {
        is_async ? add("malloc_async", {blocks[i], sizes_[sizes[i]], stream})
                 : add("malloc", {blocks[i], sizes_[sizes[i]]});
        if (trend == 1) sizes[i] = std::min(sizes[i] + 1, sizes_.size() - 1);
        if (trend == 2) sizes[i] = any_size();
      }
      add("fill", {blocks[0], stream, "5ms"});
      std::rotate(blocks.begin(), blocks.begin() + below(blocks.size()), blocks.end());
      for (const std::string& block : blocks)
        is_async ? add("free_async", {block, stream}) : add("free", {block});
      if (!runs_ahead) add("sync_stream", {stream});
    }
  }

  // One buffer goes round a ring of streams, and the host never waits.
  void relay() {
    Choices ring = kOwnStreams;
    std::rotate(ring.begin(), ring.begin() + below(ring.size()), ring.end());
    ring.resize(2 + below(3));
    const size_t freer = 1 + below(ring.size() - 1);
    const std::string size = sizes_[large_size()];
    const std::string event = pick(kEventNames);
    for (size_t rounds = 3 + below(6); rounds > 0; --rounds) {
      add("malloc_async", {"b0", size, ring[0]});
      for (size_t i = 0; i < ring.size(); ++i) {
        if (i == freer) {
          add("fill", {"b0", ring[i], "5ms"});
          add("free_async", {"b0", ring[i]});
        }
        add("record", {event, ring[i]});
        add("wait", {event, ring[(i + 1) % ring.size()]});
      }
    }
  }

  // Many blocks of one size. The last round's stay, or half of them do.
  void batches() {
    const std::string batch = pick(kBatches);
    const std::string place = below(2) == 0 ? "device" : "pinned";
    const std::string size = sizes_[any_size()];
    std::string count = pick(kCounts);
    if (std::stoul(count) * std::stoul(size) > 500'000'000) count = "1";
    if (place == "pinned") add("sync_context");  // Idle pinned blocks cannot go past running work.
    for (size_t rounds = 1 + below(4); rounds > 0; --rounds) {
      add("free_batch", {batch, "all"});
      add("malloc_batch", {batch, place, count, size});
    }
    if (below(3) > 0) add("free_batch", {batch, below(2) == 0 ? "all" : "half"});
  }

  // A thread for each request.
  void requests() {
    const std::string size = sizes_[any_size()];
    add("sync_context");
    for (size_t rounds = 2 + below(6); rounds > 0; --rounds) {
      add("scratch", {size, "per_thread", "0ms"}, "t1");
      add("sync_stream", {"per_thread"}, "t1");
      add("end_thread", {}, "t1");
    }
  }

  // It may be lent a larger block that an earlier loop left idle.
  void lasting_block() {
    const std::string block = pick(kLastingBlocks);
    add("free", {block});
    add("malloc", {block, sizes_[any_size()]});
  }

  void free_everything() {
    for (const std::string& block : kLastingBlocks) add("free", {block});
    for (const std::string& batch : kBatches) add("free_batch", {batch, "all"});
    add("look_for_leaks");
  }

  std::mt19937_64 random_;
  Choices sizes_ = kSizes;  // In rising order.
  Program program_;
};

}  // namespace

Program generate_loops(uint64_t seed, size_t steps) {
  return Loops(seed).run(std::min(steps, kMaxSteps - 200));
}

}  // namespace gpumem::differential
