#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "controller/directory/holder_table.h"
#include "core/block_key.h"
#include "core/cache_shape.h"

namespace rekindle {

// Stands for a tier that has never held anything.
inline constexpr int kNoHolder = -1;

// Says which of one prompt's blocks each holder has in one cache group. A holder has a block only
// if it has all of the block's pages. The class is immutable.
class HolderRows {
 public:
  HolderRows() = default;
  // The full group is looked up only as far as the first block that nobody has.
  HolderRows(const HolderTable& table, std::span<const BlockKey> keys, CacheGroup group,
             const CacheShape& shape, int block_tokens);

  // Returns the number of blocks that were looked up.
  int blocks() const { return blocks_; }
  // A row has a bit for each block, and at least one clear bit after those. `holder` may be
  // kNoHolder.
  const uint64_t* Row(int holder) const { return &rows_[(holder + 1) * words_]; }

  // Returns the last block before `end` that one of `holders` has, or -1 if there is none.
  int LastHeld(std::span<const int> holders, int end) const { return Last(holders, end, 0); }
  // Returns the last block before `end` that none of `holders` has, or -1 if there is none.
  int LastMissing(std::span<const int> holders, int end) const {
    return Last(holders, end, ~uint64_t{0});
  }

 private:
  // `collect` sets the bits of one block's holders, and returns false to end the search there.
  template <typename Collect>
  void Fill(int holders, int blocks, Collect collect);
  void Mark(int holder, int begin, int end);
  int Last(std::span<const int> holders, int end, uint64_t flip) const;

  int blocks_ = 0;
  size_t words_ = 0;
  // The first row is empty and stands for kNoHolder, and then each holder has one.
  std::vector<uint64_t> rows_;
};

}  // namespace rekindle
