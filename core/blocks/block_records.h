// Where Block records come from and go back to.
#pragma once

#include <utility>

#include "core/blocks/block.h"

namespace gpumem {

// From and to the process's shared stock.
Block* new_record();
Block* new_record(Address address, size_t size);
void recycle_record(Block* record);

// A small private stock in front of the shared one, for an owner that has its own lock.
class SpareRecords {
 public:
  SpareRecords() = default;
  SpareRecords(const SpareRecords&) = delete;
  SpareRecords& operator=(const SpareRecords&) = delete;
  ~SpareRecords() {
    while (count_ > 0) recycle_record(take());
  }

  Block* take() {
    if (count_ == 0) return new_record();
    --count_;
    return std::exchange(top_, top_->next);
  }

  void put(Block* record) {
    if (count_ == kMost) return recycle_record(record);
    ++count_;
    record->next = std::exchange(top_, record);
  }

 private:
  static constexpr size_t kMost = 256;
  Block* top_ = nullptr;
  size_t count_ = 0;
};

}  // namespace gpumem
