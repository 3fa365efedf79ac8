// How one user's gpumem processes ask each other to empty their caches for a card.
//
// Each listens on a socket in /tmp/gpumem-UID, which only that user can enter. It reads one
// request, answers with a number of bytes, and hangs up. Release 0.1.0 sends and reads only the
// card.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "core/base/function_ref.h"
#include "core/base/time.h"
#include "core/os/descriptor.h"

namespace gpumem {

using CardId = std::array<char, 16>;  // Its UUID.

struct NeighbourRequest {
  CardId card{};
  uint64_t bytes = UINT64_MAX;
  uint64_t only_asks = 0;  // If 1, the answer is what it could give, and it gives nothing.
};

// The sum of the answers, or nothing if nobody answered. A neighbour that is dead or stopped costs
// a quarter of a second at most.
std::optional<uint64_t> ask_neighbours(const NeighbourRequest& request);

// Without a safe folder or a socket it only sleeps: the process then neither asks nor is asked.
class NeighbourListener {
 public:
  void open();

  // Returns after `timeout`, or sooner with a request served.
  void serve(Duration timeout, FunctionRef<uint64_t(const NeighbourRequest&)> answer) const;

  void remove_name() const;
  void close_in_child() const;  // Async-signal-safe.

 private:
  std::optional<Descriptor> socket_;
  std::string path_;
};

}  // namespace gpumem
