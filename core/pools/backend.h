// A backend is a way to serve cudaMalloc: one Pool for each context.
#pragma once

#include <memory>
#include <string_view>

#include "core/pools/arena/arena.h"
#include "core/pools/driver_pool.h"
#include "core/settings/settings.h"

namespace gpumem {

// What a backend's pool may be built from.
struct PoolParts {
  Account& account;
  BlockTable& table;
  ContextFences& context;
  const Ordering& ordering;
  Arena& arena;
  DriverPool* driver_pool;  // Null without GPUMEM_USE_ASYNC=1.
};

struct Backend {
  std::string_view name;  // In the report.
  std::unique_ptr<Pool> (*make_pool)(const PoolParts& parts);
};

// The first in backends.def that the settings choose.
Backend choose_backend(const Settings& settings);

}  // namespace gpumem
