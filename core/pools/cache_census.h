// What a block cache's idle blocks take of the card, in constant time.
#pragma once

#include <tsl/robin_map.h>

#include "core/pools/size_classes.h"

namespace gpumem {

// The driver packs small blocks into pages, and frees a page with its last block. So one idle byte
// can hold a page, and an idle block beside a live one holds nothing.
// Invariant: the totals are the sums over the large blocks and pages_. Not thread-safe.
class CacheCensus {
 public:
  struct Totals {
    int64_t idle = 0;      // With each page that has an idle block.
    int64_t unearned = 0;  // The same for blocks that have not been earned.
    int64_t spare = 0;     // With each page that nothing else is known to be in.
    int64_t stranded = 0;  // Idle, in a page with a block that is in use.
    int64_t padding = 0;   // The rest of each page that has only idle blocks.
  };

  // The number of blocks like this one that are in use, and that are idle, changes by so much.
  void change(const Block& block, int in_use, int idle) {
    const int unearned = block.earned ? 0 : idle;
    if (block.size > kLargestPacked)
      return add(static_cast<int64_t>(block.size), idle, unearned, idle);
    // The driver fills a new page from its start. Any other page has something of someone else's.
    const auto entry =
        pages_.try_emplace(block.address / kDriverPage, Page{block.address % kDriverPage == 0})
            .first;
    Page& page = entry.value();
    count(page, -1);
    page.in_use += in_use;
    page.idle += idle;
    page.idle_bytes += idle * static_cast<int64_t>(block.size);
    page.unearned += unearned;
    count(page, 1);
    if (page.in_use + page.idle == 0) pages_.erase(entry);
  }

  // What `unearned` would grow by with this block.
  size_t cost_of(const Block& block) const {
    if (block.size > kLargestPacked) return block.size;
    return pages_.at(block.address / kDriverPage).unearned > 0 ? 0 : kDriverPage;
  }

  // For an idle block that is small enough to share a page.
  bool is_stranded(const Block& block) const {
    return pages_.at(block.address / kDriverPage).in_use > 0;
  }

  const Totals& totals() const { return totals_; }

 private:
  struct Page {
    bool is_own;
    int in_use = 0;
    int idle = 0;
    int unearned = 0;
    int64_t idle_bytes = 0;
  };

  void count(const Page& page, int sign) {
    if (page.in_use > 0) {
      totals_.stranded += sign * page.idle_bytes;
    } else if (page.idle > 0) {
      totals_.padding += sign * (static_cast<int64_t>(kDriverPage) - page.idle_bytes);
    }
    add(sign * static_cast<int64_t>(kDriverPage), page.idle > 0, page.unearned > 0,
        page.is_own && page.idle > 0 && page.in_use == 0);
  }
  void add(int64_t bytes, int idle, int unearned, int spare) {
    totals_.idle += bytes * idle;
    totals_.unearned += bytes * unearned;
    totals_.spare += bytes * spare;
  }

  Totals totals_;
  tsl::robin_map<Address, Page, AddressHash> pages_;
};

}  // namespace gpumem
