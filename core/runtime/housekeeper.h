// The one background thread: it releases what has lain unused, and answers neighbours.
#pragma once

#include "core/base/gate.h"
#include "core/os/neighbours.h"

namespace gpumem {

class Housekeeper {
 public:
  // Does nothing after the first time. Callers exclude each other.
  void start();

  // After this it makes no more driver calls. The thread is left to end with the process.
  void stop();

  void forget_in_child() const { listener_.close_in_child(); }

 private:
  void run();

  bool started_ = false;
  Gate working_;
  NeighbourListener listener_;
};

}  // namespace gpumem
