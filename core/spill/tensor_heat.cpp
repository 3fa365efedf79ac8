#include "core/spill/tensor_heat.h"

#include <algorithm>

namespace gpumem {
namespace {

// All heat is halved when the cells have been handed out this often on average.
constexpr size_t kUsesToRemember = 8;

// An exchange takes about as long as one use of a chunk on the host. The factor keeps two chunks of
// like heat from changing places again and again.
constexpr size_t kLeastFactor = 2;

void for_each_cell(Span span, size_t cell, auto visit) {
  for (Address start = round_down(span.start, cell); start < span.end; start += cell)
    visit(start, std::min(span.end, start + cell) - std::max(span.start, start));
}

}  // namespace

void TensorHeat::note(Address address, int64_t change) {
  const Lock lock(mutex_);
  for_each_cell({address, address + std::abs(change)}, kCell, [&](Address start, size_t bytes) {
    mutex_.check_held();
    Cell& cell = cells_[start];
    if (change < 0) return void(cell.live = excess(cell.live, bytes));
    cell.live += bytes;
    cell.heat += bytes;
    total_ += bytes;
  });
  if (total_ < kUsesToRemember * kCell * cells_.size()) return;
  total_ = 0;
  for (auto& [start, cell] : cells_) total_ += cell.heat = (cell.heat + 1) / 2;
}

void TensorHeat::forget(Span segment) {
  const Lock lock(mutex_);
  auto cell = cells_.lower_bound(round_down(segment.start, kCell));
  while (cell != cells_.end() && cell->first < segment.end) {
    if (cell->second.live == 0) total_ -= cell->second.heat;
    cell = cell->second.live == 0 ? cells_.erase(cell) : std::next(cell);
  }
}

// Nothing for a chunk that reaches beyond the known cells, as it may be another library's.
TensorHeat::Cell TensorHeat::share_of(Span chunk) {
  Cell sum;
  bool is_known = true;
  for_each_cell(chunk, kCell, [&](Address start, size_t bytes) {
    mutex_.check_held();
    const auto found = cells_.find(start);
    if (!(is_known &= found != cells_.end())) return;
    sum.heat += found->second.heat / (kCell / kMiB) * (bytes / kMiB);
    sum.live += found->second.live;
  });
  return is_known ? sum : Cell{};
}

std::vector<TensorHeat::Exchange> TensorHeat::plan(const std::vector<Span>& on_host,
                                                   const std::vector<Span>& on_card) {
  const Lock lock(mutex_);
  std::multimap<size_t, Span, std::greater<>> hottest;
  std::multimap<size_t, Span> coldest;
  for (const Span chunk : on_host) {
    const Cell use = share_of(chunk);
    hottest.emplace(use.heat + (use.live > 0 ? 2 * kCell : 0), chunk);
  }
  for (const Span chunk : on_card) {
    if (const Cell use = share_of(chunk); use.heat > 0 && use.live == 0)
      coldest.emplace(use.heat, chunk);
  }
  std::vector<Exchange> exchanges;
  auto cold = coldest.begin();
  for (const auto& [heat, chunk] : hottest) {
    if (cold == coldest.end() || heat <= kLeastFactor * cold->first + kCell) break;
    exchanges.push_back({chunk, cold++->second});
  }
  return exchanges;
}

}  // namespace gpumem
