// What a block cache's idle blocks take of the card, in constant time.
#pragma once

#include <unordered_map>

#include "core/pools/size_classes.h"

namespace gpumem {

// The driver packs small blocks into pages, and frees a page with its last block. So one idle byte
// can hold a page, and an idle block beside a live one holds nothing.
// Invariant: the totals are the sums over the large blocks and pages_. Not thread-safe.
class CacheCensus {
 public:
  // The number of blocks like this one that are in use, and that are idle, changes by so much.
  template <int kInUse, int kIdle>
  void change(const Block& block) {
    const int unearned = kIdle * static_cast<int>(!block.earned);
    const int padded = kInUse * static_cast<int>(block.padded);
    if (block.size > kLargestPacked) {
      large_.idle += kIdle * block.size;
      large_.unearned += unearned * block.size;
      padded_pages_ += padded;
      return;
    }
    Page& page = page_of(block);
    count<-1>(page);
    page.in_use += kInUse;
    packed_bytes_ += (kInUse + kIdle) * block.size;
    page.idle_bytes += kIdle * block.size;
    small_idle_blocks_ += kIdle;
    add(unearned, page.unearned, unearned_pages_);
    add(padded, page.padded, padded_pages_);
    count<1>(page);
    if (kInUse + kIdle < 0 && page.in_use == 0 && page.idle_bytes == 0) {
      pages_.erase(last_number_);
      last_page_ = nullptr;
    }
  }

  // The idle bytes, counting as a whole each page that has an idle block, an unearned one, or
  // nothing else that is known of.
  size_t idle() const { return large_.idle + (idle_only_.pages + mixed_.pages) * kDriverPage; }
  size_t unearned() const { return large_.unearned + unearned_pages_ * kDriverPage; }
  size_t spare() const { return large_.idle + spare_pages_ * kDriverPage; }

  // Idle bytes in a page with a block that is in use.
  size_t stranded() const { return mixed_.idle_bytes; }
  size_t small_idle() const { return mixed_.idle_bytes + idle_only_.idle_bytes; }
  size_t small_idle_blocks() const { return small_idle_blocks_; }

  size_t pages() const { return pages_.size(); }
  size_t padded_pages() const { return padded_pages_; }  // They have a padded block in use.

  // Pages that have only idle blocks, and those of them that are less than half full.
  size_t idle_pages() const { return idle_only_.pages; }
  size_t sparse_pages() const { return sparse_pages_; }
  bool page_is_idle(const Block& block) {
    return block.size <= kLargestPacked && page_of(block).in_use == 0;
  }

  // What no block fills of the pages that have only idle blocks, and of all pages.
  size_t idle_padding() const { return idle_only_.pages * kDriverPage - idle_only_.idle_bytes; }
  size_t padding() const { return excess(pages_.size() * kDriverPage, packed_bytes_); }

  // What unearned() would grow by with this block.
  size_t cost_of(const Block& block) {
    if (block.size > kLargestPacked) return block.size;
    return page_of(block).unearned > 0 ? 0 : kDriverPage;
  }

 private:
  struct Page {
    bool is_own;
    int in_use = 0;
    int unearned = 0;
    int padded = 0;
    size_t idle_bytes = 0;
  };
  struct Pages {
    size_t pages = 0;
    size_t idle_bytes = 0;
  };

  Page& page_of(const Block& block) {
    if (last_page_ != nullptr && last_number_ == block.address / kDriverPage) return *last_page_;
    last_number_ = block.address / kDriverPage;
    // The driver fills a new page from its start. Any other page has something of someone else's.
    const bool is_own = block.address % kDriverPage == 0;
    return *(last_page_ = &pages_.try_emplace(last_number_, Page{is_own}).first->second);
  }

  static void add(int change, int& blocks_in_page, size_t& pages_with_any) {
    if (change == 0) return;
    pages_with_any -= blocks_in_page > 0 ? 1 : 0;
    blocks_in_page += change;
    pages_with_any += blocks_in_page > 0 ? 1 : 0;
  }

  template <int kSign>
  void count(const Page& page) {
    if (page.idle_bytes == 0) return;
    Pages& kind = page.in_use > 0 ? mixed_ : idle_only_;
    kind.pages += kSign;
    kind.idle_bytes += kSign * page.idle_bytes;
    if (page.in_use == 0 && page.is_own) spare_pages_ += kSign;
    if (page.in_use == 0 && page.is_own && page.idle_bytes < kDriverPage / 2)
      sparse_pages_ += kSign;
  }

  struct {
    size_t idle = 0;
    size_t unearned = 0;
  } large_;
  Pages idle_only_;
  Pages mixed_;
  size_t packed_bytes_ = 0;  // In use or idle.
  size_t small_idle_blocks_ = 0;
  size_t spare_pages_ = 0;
  size_t sparse_pages_ = 0;
  size_t unearned_pages_ = 0;
  size_t padded_pages_ = 0;
  std::unordered_map<Address, Page> pages_;
  Address last_number_ = 0;
  Page* last_page_ = nullptr;
};

}  // namespace gpumem
