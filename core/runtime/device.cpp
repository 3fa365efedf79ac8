#include "core/runtime/device.h"

#include "core/runtime/runtime.h"

namespace gpumem {
namespace {

std::optional<size_t> bytes_of(const std::optional<Amount>& amount, size_t total) {
  return amount ? std::optional(std::min(amount->of(total), total)) : std::nullopt;
}

}  // namespace

Device::Device(Runtime& runtime, DeviceProperties device_properties)
    : properties(std::move(device_properties)),
      limit(bytes_of(runtime.settings.limit, properties.total_bytes)),
      account(properties.total_bytes, limit.value_or(SIZE_MAX)),
      arena(account, runtime.table, runtime.order.skipped_waits, properties.ordinal),
      max_cached_(bytes_of(runtime.settings.max_cached, properties.total_bytes)),
      backend_(runtime.settings.backend()) {}

CUmemoryPool Device::default_pool() {
  CUmemoryPool pool = default_pool_;
  if (pool == nullptr && properties.has_pools &&
      driver.cuDeviceGetDefaultMemPool(&pool, properties.ordinal) == CUDA_SUCCESS) {
    default_pool_ = pool;
  }
  return pool;
}

DriverPool& Device::driver_pool() { return *driver_pool_; }

CUresult Device::prepare_backend() {
  if (backend_ != Backend::kDriverPool || driver_pool_ready_) return CUDA_SUCCESS;
  driver_pool_.emplace(account, default_pool());
  if (!has_threshold) GPUMEM_TRY(driver_pool_->raise_threshold());
  driver_pool_ready_ = true;
  return CUDA_SUCCESS;
}

size_t Device::pool_held_bytes() const {
  return uses_driver_pool() ? driver_pool_->held_bytes() : arena.held_bytes();
}

size_t Device::pool_idle_bytes() const {
  const size_t idle = uses_driver_pool() ? driver_pool_->idle_bytes() : arena.idle_bytes();
  // A bound that the user gave outranks the program's wish.
  if (!has_threshold || max_cached_ || limit) return idle;
  return std::min(idle, excess(pool_held_bytes(), threshold));
}

size_t Device::idle_bound() const {
  const size_t by_default = std::min(2 * account.usage.peak() + 256 * kMiB, account.total / 10);
  return max_cached_.value_or(by_default);
}

size_t Device::releasable_bytes() {
  const size_t in_pool = uses_driver_pool() ? driver_pool_->idle_bytes() : arena.releasable_bytes();
  return account.cached + pending.bytes() + in_pool;
}

size_t Device::overdue_bytes() {
  size_t bytes = 0;
  for (Context& context : contexts) bytes += context.fences.driver_frees().overdue_bytes();
  return bytes;
}

bool Device::take_quota(size_t bytes) {
  if (!limit) return true;
  size_t used = quota_used_;
  do {
    if (bytes > *limit - used) return false;
  } while (!quota_used_.compare_exchange_weak(used, used + bytes));
  return true;
}

}  // namespace gpumem
