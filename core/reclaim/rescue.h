// What happens when memory runs out, here or in a neighbour.
#pragma once

#include "core/reclaim/reclaimer.h"

namespace gpumem {

// No call fails for lack of memory while gpumem holds idle bytes that would have served it. A
// neighbour is another gpumem process of the same user. This class has no state and no lock.
class Rescue {
 public:
  Rescue(const Settings& settings, Ordering& ordering, Registry& registry, Reclaimer& reclaimer)
      : settings_(settings), ordering_(ordering), registry_(registry), reclaimer_(reclaimer) {}

  // Runs `attempt`, and again after each step that frees memory for as long as it runs out. A null
  // `memory` means any device's, and `bytes` of 0 an unknown size.
  // Without `may_wait`, it leaves out the steps that wait for the program's work.
  CUresult retry(Forward attempt, Memory* memory = nullptr, size_t bytes = 0,
                 bool may_wait = true) {
    const CUresult result = attempt();
    return result == CUDA_ERROR_OUT_OF_MEMORY ? recover(attempt, memory, bytes, may_wait) : result;
  }

  // The same, for an attempt that has just run out.
  CUresult recover(Forward attempt, Memory* memory = nullptr, size_t bytes = 0,
                   bool may_wait = true);

  // Before a cache asks the driver for `bytes`: gives idle ones back, with no wait, if the card
  // lacks the room. A refusal would make the driver drop memory that it keeps for itself, and the
  // program would find more free than on plain CUDA. Returns how much larger the block could be and
  // still fit, or SIZE_MAX if that is not known.
  size_t prepare_for(Device& device, size_t bytes);

  // All that can go without a wait.
  void release_at_once(Memory& memory);

  // Returns the bytes that it has given, or could give. It holds up none of the program's work.
  size_t help_neighbour(Device& device, const NeighbourRequest& request);

  // For gpumem_trim(): all of it, unless that would upset a capture. Returns the bytes handed back.
  size_t release_on_request();

 private:
  std::optional<size_t> free_bytes(const Device& device);
  bool is_worth_a_wait(Device& device, size_t bytes);
  size_t shortfall(Device& device, size_t bytes);
  bool could_fit(Device& device, size_t bytes) { return shortfall(device, bytes) == 0; }

  const Settings& settings_;
  Ordering& ordering_;
  Registry& registry_;
  Reclaimer& reclaimer_;
};

}  // namespace gpumem
