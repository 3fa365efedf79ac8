// What the handlers of hooked calls work with.
#pragma once

#include "core/allocator/allocator.h"

namespace gpumem {

// Each class in this folder is built from one of these. Its public methods are the handlers that
// shim/hooks.def names: they get the program's call, to pass it on, and its leading arguments.
struct Parts {
  const Settings& settings;
  Ordering& ordering;
  Registry& registry;
  Reclaimer& reclaimer;
  Rescue& rescue;
  Allocator& allocator;
  Observer* observer;
};

}  // namespace gpumem
