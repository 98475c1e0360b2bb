#pragma once

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/kv/cached_prefix.h"
#include "engine/kv/checkpoint_schedule.h"
#include "engine/kv/checkpoint_totals.h"
#include "engine/kv/state_pages.h"
#include "engine/kv/window_pages.h"
#include "engine/step.h"

namespace rekindle {

// Moves the window and the state of one sequence along as it is computed, from its resume point
// until it stops running, and makes its checkpoints. To make one is to mark its pages as worth
// keeping and to offer them to the store. Not thread-safe.
//
// A checkpoint's pages stay pinned while they are stored. So that they do not add to the most that
// a sequence pins, they count against its limits until the slice after them has ended.
class Checkpointer {
 public:
  // `totals` must outlive this. Every call must be given the same sequence's prefix.
  Checkpointer(const CachedPrefix& prefix, int point, WindowPages window, StatePages state,
               CheckpointSchedule schedule, CheckpointTotals& totals);

  // The points of the checkpoints that it has made, ascending.
  const std::vector<int>& made() const { return made_; }
  // Asks for a checkpoint at `point`. Does nothing if the planned slices have reached it.
  void AddFork(int point);
  // Whether it has yet to make a checkpoint that is after `after` and at most at `most`.
  bool HasCheckpointToCome(int after, int most) const;

  // Between two steps, in this order.

  // Releases the window's blocks that neither the next slice nor a checkpoint needs.
  void ReleaseOldPages(bool decoding);
  int PagesForNextToken() const { return window_.PagesLacking(planned_); }
  void AddPagesForNextToken(BlockPool& pool);
  // Takes a snapshot if the planned slices end where one is due, and the pool has the pages. While
  // the sequence is decoding, one is due after every block, but must leave `reserved` pages
  // available.
  void TakeSnapshotIfDue(const CachedPrefix& prefix, bool decoding, int reserved, StorePage store);

  // Steps.

  // Returns the most tokens that the next slice can have if it takes `available` from the pool.
  int TokensAllowed(int available) const;
  // Returns `count`, or a little less if the slice then ends with a block. The state after such a
  // slice can become a snapshot if the sequence is preempted.
  int AlignSlice(int count) const;
  // Gives the slice its window pages and states. It has `count` tokens, within TokensAllowed().
  void PlanSlice(BlockPool& pool, int count, Slice& slice);
  // Call this when the tokens before `end` have been computed.
  void Commit(const CachedPrefix& prefix, int end, StorePage store);
  // Makes the latest checkpoint that it can. No slice may follow.
  void Finish(const CachedPrefix& prefix, StorePage store);

  // Accounting.

  int pages() const { return window_.pages() + state_.pages(); }
  double OthersShare() const { return window_.OthersShare(); }
  // Returns the pages that should stay available for it, if the sequence ends at `max_tokens`.
  int PagesToReserve(const CachedPrefix& prefix, int max_tokens) const {
    return window_.PagesToReserve(prefix, max_tokens) + PagesForNextSnapshot();
  }
  // Returns the pages that it must take from the pool for the next snapshot of its prompt.
  int PagesForNextSnapshot() const {
    return schedule_.empty() || state_.holds_own_snapshot() ? 0 : shape_.state_pages;
  }
  void ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const;

 private:
  bool has_state() const { return shape_.state_pages > 0; }
  int FirstBlockOfCheckpoint(int point) const {
    return shape_.FirstWindowBlock(point * block_tokens_, block_tokens_);
  }
  // The point of the latest checkpoint that it has made or started from.
  int latest() const { return made_.empty() ? resume_point_ : made_.back(); }
  // Whether the slice after the latest checkpoint that it made has yet to end.
  bool is_leaving_checkpoint() const {
    return !made_.empty() && made_.back() * block_tokens_ >= committed_;
  }
  void MakeDueCheckpoints(const CachedPrefix& prefix, StorePage store);
  // Returns false, and does nothing, unless the pool has all of the checkpoint's pages.
  bool Make(const CachedPrefix& prefix, int point, StorePage store);

  CacheShape shape_;
  int block_tokens_;
  int resume_point_;
  int planned_;    // The end of the slices that have been planned.
  int committed_;  // The end of those that have been computed.
  // Whether the next slice must wait for the step in flight, because a snapshot is due before it.
  bool awaits_step_ = false;
  WindowPages window_;
  StatePages state_;
  CheckpointSchedule schedule_;
  std::vector<int> made_;
  CheckpointTotals* totals_;
};

}  // namespace rekindle
