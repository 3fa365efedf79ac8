#include "core/registry/device.h"

namespace gpumem {
namespace {

// Many calls look at each arena, so further pools are left to the driver.
constexpr size_t kMostArenas = 64;

}  // namespace

CUmemoryPool Device::default_pool() {
  CUmemoryPool pool = arena.program_pool.handle;
  if (pool == nullptr && properties.has_pools &&
      driver.cuDeviceGetDefaultMemPool(&pool, properties.ordinal) == CUDA_SUCCESS) {
    arena.program_pool.handle = pool;
  }
  return pool;
}

Arena* Device::arena_for(CUmemoryPool pool) {
  if (pool == nullptr) return nullptr;
  for (Arena& each : arenas) {
    if (each.program_pool.handle == pool) return &each;
  }
  // Asking for the default pool may make the driver set it up.
  return !has_own_pool(pool) && pool == default_pool() ? &arena : nullptr;
}

Arena* Device::current_arena() const {
  for (Arena& each : arenas) {
    if (each.program_pool.is_current) return &each;
  }
  return nullptr;
}

void Device::look_up_current_pool() {
  const Lock lock(choosing_);
  CUmemoryPool pool = nullptr;
  if (driver.cuDeviceGetMemPool(&pool, properties.ordinal) != CUDA_SUCCESS) return;
  const Arena* current = arena_for(pool);
  for (Arena& each : arenas) each.program_pool.is_current = &each == current;
}

bool Device::has_own_pool(CUmemoryPool pool) {
  const Lock lock(mutex_);
  return own_pools_.contains(pool);
}

void Device::add_own_pool(CUmemoryPool pool, bool served) {
  const Lock lock(mutex_);
  own_pools_.insert(pool);
  if (!served) return;
  size_t count = 0;
  for (Arena& each : arenas) {
    if (&each != &arena && each.program_pool.handle == nullptr && each.held_bytes() == 0)
      return each.start_afresh(pool);
    ++count;
  }
  if (count == kMostArenas) return;
  Arena& added = arenas.emplace_front(*this, arena.table, skipped_waits_);
  pools.emplace_front(&added);
  added.start_afresh(pool);
}

// Its live blocks stay valid, and its memory goes back as they are freed.
void Device::remove_own_pool(CUmemoryPool pool) {
  Arena* served = arena_for(pool);
  {
    const Lock lock(mutex_);
    if (own_pools_.erase(pool) == 0 || served == nullptr) return;
    served->program_pool.is_current = false;
    served->program_pool.set_threshold(0);
    served->program_pool.handle = nullptr;
  }
  served->trim_to(0);
}

}  // namespace gpumem
