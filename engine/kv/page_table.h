#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/tier.h"
#include "engine/kv/block_pool.h"

namespace rekindle {

// A list of pages that a sequence needs. Each is found on the device, is to be loaded from the
// store, or is to be computed. The last two kinds are given blocks of the pool in order, and their
// loads begin in order. Not thread-safe.
class PageTable {
 public:
  struct Page {
    enum class State : uint8_t { kToCompute, kToLoad, kLoading, kFull };

    // This is empty until a block is allocated, and while a load holds the block. Each step reads
    // every page, so the next two fields are packed into the pin's padding.
    [[no_unique_address]] BlockPin block;
    State state = State::kToCompute;
    // The tier that it is to be loaded from or, once it is full, that it counts as a hit in.
    Tier source = Tier::kDevice;
    uint64_t load = 0;  // The id that BeginLoad() was given.
  };

  int size() const { return static_cast<int>(pages_.size()); }
  const Page& operator[](int index) const { return pages_[index]; }
  BlockPin& block(int index) { return pages_[index].block; }

  // Returns the blocks of the first `count` pages.
  std::vector<BlockId> Ids(int count) const {
    std::vector<BlockId> ids(count);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = pages_[i].block.id();
    return ids;
  }

  void Reserve(int pages) { pages_.reserve(pages); }
  // Appends a page that is full if `found` is not empty. Otherwise it is to be loaded from
  // `stored`, or else to be computed, and has no block yet.
  void Append(BlockPin found = {}, std::optional<Tier> stored = std::nullopt);
  // Appends a page that is to be computed in `block`.
  void AppendAllocated(BlockPin block) { pages_.push_back({.block = std::move(block)}); }
  // Removes `count` pages from `first` on and returns their blocks. They must all have blocks, and
  // no load may be left.
  std::vector<BlockPin> Take(int first, int count);
  // Releases all pages, the last first, so that LRU eviction takes a chain from its end.
  void Clear();

  // The number of pages that have no block yet.
  int missing_blocks() const { return missing_blocks_; }
  // The number of leading pages that have been given blocks.
  int allocated_pages() const { return missing_blocks_ > 0 ? first_missing_ : size(); }
  // Gives blocks to the first `count` of the other pages. The pool must have that many available.
  void AllocateBlocks(BlockPool& pool, int count);

  // The number of pages whose load has not ended, whether or not it has begun.
  int loads_left() const { return loads_left_; }
  // Counts the pages whose load has not begun, by the tier that holds them.
  PerTier<int> UnsentLoads() const;
  void DropUnsentLoads();
  // Returns the index of the next page to load, or nothing if no such page has a block yet.
  std::optional<int> NextLoad();
  // Takes the page's block for the load with this id, which is unique and not zero.
  BlockPin BeginLoad(int index, uint64_t id);
  bool IsLoading(int index, uint64_t id) const {
    return index < size() && pages_[index].load == id;
  }
  // Gives the block back. After a miss `source` is empty, and the page is left to be computed.
  void EndLoad(int index, BlockPin block, std::optional<Tier> source);

 private:
  std::vector<Page> pages_;
  int missing_blocks_ = 0;
  int first_missing_ = 0;  // No page before this one is waiting for a block.
  int next_load_ = 0;      // No page before this one is waiting for its load to begin.
  int loads_left_ = 0;
};

}  // namespace rekindle
