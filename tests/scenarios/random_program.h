// One thread of a correct CUDA program that makes seeded random calls, and fills and checks every
// block. The simulated driver catches unordered uses; this catches overlap and wrong contents.
#pragma once

#include <map>
#include <mutex>
#include <random>

#include "tests/support/scenario.h"

namespace gpumem::test {

class RandomProgram {
 public:
  enum class Kind { kWhole, kAsync, kPinned };

  struct Block {
    Kind kind;
    CUdeviceptr address;
    size_t bytes;
    int value;
    size_t device;
  };

  // What all threads share.
  struct World {
    explicit World(int devices);
    void reset_device(size_t device);  // No thread may be running.
    void require_no_mismatch();

    std::vector<CUcontext> contexts;
    std::vector<CUdeviceptr> mismatches;
    std::vector<CUmemoryPool> pools;  // One of its own on each device.
    bool calls_may_fail = false;
    bool frees_wait = true;  // If not, every free is async, and little work is known to be done.
    bool uses_legacy_stream = false;  // Its order with the blocking streams can hide a fault.
    size_t async_share = 12;          // Of 20 allocations.
    size_t largest = 48 * kMiB;

    std::mutex mutex;
    std::map<CUdeviceptr, size_t> live;
    std::vector<Block> handed_over;  // Idle, for any thread to take.
    uint64_t allocations = 0;        // Of device memory, as are these:
    uint64_t live_bytes = 0;
    uint64_t peak_bytes = 0;
  };

  RandomProgram(World& world, unsigned seed);
  ~RandomProgram();  // Frees all.
  RandomProgram(const RandomProgram&) = delete;
  RandomProgram& operator=(const RandomProgram&) = delete;

  void step();  // Then has gpumem check its invariants.

 private:
  // A stream, and the blocks that were last used on it.
  struct Lane {
    size_t device;
    CUstream stream;
    CUevent event;
    std::vector<Block> blocks;
    bool blocking;  // Such a lane is never captured or replaced.
  };

  size_t below(size_t bound) { return random_() % bound; }
  Lane& enter(Lane& lane);
  void make_random_call();
  void allocate(Lane& lane);
  void free_one(Lane& lane);
  CUstream stream_to_free_on(const Lane& lane);
  void move_to_another_stream(Lane& lane);
  void move_between_threads(Lane& lane);
  void replace_stream(Lane& lane);
  void capture(Lane& lane);
  void must(const std::function<CUresult()>& call) const;

  World& world_;
  std::mt19937 random_;
  std::vector<Lane> lanes_;
  unsigned steps_ = 0;
};

}  // namespace gpumem::test
