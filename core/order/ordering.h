// The process-wide facts that decide when a freed block may be used again.
#pragma once

#include "core/order/activity.h"
#include "core/order/captures.h"
#include "core/order/implicit_order.h"
#include "core/order/skipped_waits.h"

namespace gpumem {

struct Ordering {
  Activity activity;
  Captures captures;
  SkippedWaits skipped_waits;
  ImplicitOrder implicit;
};

}  // namespace gpumem
