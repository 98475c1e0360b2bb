#pragma once

#include <deque>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/kv/block_pool.h"
#include "engine/kv/cached_prefix.h"

namespace rekindle {

// The window group's pages of one running sequence: those of a run of consecutive blocks, which
// grows at its end and is released from its start. For a model without a window it holds nothing,
// and limits nothing. Not thread-safe.
class WindowPages {
 public:
  // `pins` are the pages of the checkpoint at `point`, followed by blank ones for the next blocks.
  WindowPages(const CachedPrefix& prefix, int point, std::vector<BlockPin> pins);

  // Returns the number of pages that a sequence of `tokens` tokens holds between two steps.
  static int PagesFor(const CachedPrefix& prefix, int tokens);

  // Returns how many of the blocks [first, end) the window will soon have passed, if the sequence
  // ends at `max_tokens`. Passing a block that others have pinned too gives no pages back.
  static int BlocksSoonPassed(const CachedPrefix& prefix, int first, int end, int max_tokens);

  int pages() const { return static_cast<int>(pins_.size()); }
  // Returns the pages that it must take from the pool before the token at `position` can be
  // computed. That is none while it holds the most that it may, which the next release ends.
  int PagesLacking(int position) const;
  // Returns the pages that it may need soon and that releasing others will not give back, if the
  // sequence ends at `max_tokens`.
  int PagesToReserve(const CachedPrefix& prefix, int max_tokens) const;
  // Returns the position up to which it could have pages if it took `available` from the pool.
  int Reach(int available) const;
  // Takes pages from the pool for the positions before `end`, which must be within Reach().
  void Grow(BlockPool& pool, int end);
  // Returns Slice::window_pages for the tokens [begin, end).
  std::vector<BlockId> Table(int begin, int end) const;

  // Publishes a block that has been computed. It is expendable until a checkpoint includes it.
  void Publish(const CachedPrefix& prefix, int block, StorePage store);
  // Releases the blocks before `block`, which must have been published.
  void ReleaseBefore(int block);

  // Returns the part of its pages that others account for, if a page that has n holders counts as
  // 1/n.
  double OthersShare() const;
  void ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const;

 private:
  int blocks() const { return pages() / shape_.window_pages; }
  int end_block() const { return first_block_ + blocks(); }

  CacheShape shape_;
  int block_tokens_;
  int first_block_ = 0;
  int most_blocks_ = 0;
  // The blocks before this one are a checkpoint that others had pinned too when it began.
  int shared_end_ = 0;
  std::deque<BlockPin> pins_;  // As [block - first_block_][page].
};

}  // namespace rekindle
