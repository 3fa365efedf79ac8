// How one user's gpumem processes ask each other to empty their caches for a card.
//
// Each listens on a socket in /tmp/gpumem-UID, which only that user can enter. A request is the
// card's UUID. The listener hangs up when it is done.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "core/base/function_ref.h"
#include "core/base/time.h"
#include "core/os/descriptor.h"

namespace gpumem {

using CardId = std::array<char, 16>;  // Its UUID.

// Whether any neighbour answered. One that is dead or stopped costs a quarter of a second at most.
bool ask_neighbours(const CardId& card);

// Without a safe folder or a socket it only sleeps: the process then neither asks nor is asked.
class NeighbourListener {
 public:
  void open();

  // Returns after `timeout`, or sooner with a request served.
  void serve(Duration timeout, FunctionRef<void(const CardId&)> release) const;

  void remove_name() const;
  void close_in_child() const;  // Async-signal-safe.

 private:
  std::optional<Descriptor> socket_;
  std::string path_;
};

}  // namespace gpumem
