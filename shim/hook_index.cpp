#include "shim/hook_index.h"

#include <algorithm>
#include <memory>
#include <vector>

namespace gpumem {
namespace {

// The rows whose `kKey` is `wanted`. The sorted list is made at first use, and never deleted.
template <std::string_view Hook::*kKey>
std::span<const Hook* const> rows_with(std::string_view wanted) {
  using Rows = std::vector<const Hook*>;
  static constinit std::atomic<const Rows*> sorted{nullptr};
  if (sorted == nullptr) {
    auto rows = std::make_unique<Rows>(hooks().begin(), hooks().end());
    std::ranges::stable_sort(*rows, {}, kKey);
    const Rows* none = nullptr;
    if (sorted.compare_exchange_strong(none, rows.get())) std::ignore = rows.release();
  }
  const Rows& rows = *sorted;
  return {std::ranges::lower_bound(rows, wanted, {}, kKey),
          std::ranges::upper_bound(rows, wanted, {}, kKey)};
}

}  // namespace

const Hook* row_exported_as(std::string_view symbol) {
  const std::span<const Hook* const> rows = rows_with<&Hook::symbol>(symbol);
  return rows.empty() ? nullptr : rows.front();
}

std::span<const Hook* const> rows_named(std::string_view name) {
  return rows_with<&Hook::name>(name);
}

}  // namespace gpumem
