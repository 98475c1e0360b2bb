#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/tier.h"
#include "engine/kv/cached_prefix.h"
#include "engine/kv/checkpoint_totals.h"
#include "engine/kv/checkpointer.h"
#include "engine/kv/page_table.h"

namespace rekindle {

// Brings a sequence of a model that is not plain to its resume point. Nothing can be computed until
// every page of that point is on the device, so an attempt in which a load misses is given up, and
// the sequence is admitted again for an earlier point. Not thread-safe.
//
// During an attempt, the sequence's PageTable starts with a head: the checkpoint's pages, then
// blank pages for the window's next blocks and for the live state. The full group's pages follow.
class Resumption {
 public:
  struct PageName {
    GroupBlock of;
    int page = 0;
  };

  // Starts an attempt at the latest point that needs no tier farther than `farthest`, and puts the
  // head into `table`, which is empty. The head has no blank pages unless the sequence `computes`.
  void Begin(const CachedPrefix& prefix, const RewriteForecast& rewrite, Tier farthest,
             bool computes, PageTable& table);

  int point() const { return point_; }
  int head_pages() const { return head_pages_; }
  // Says what the page at `index` of the table holds. It must not be a blank one.
  PageName NameOf(int index) const;
  // Returns the pages that the sequence was admitted with room for, but has not taken: those of a
  // first snapshot, and those that replace a window which others have pinned too.
  int PagesToReserve(const CachedPrefix& prefix, const PageTable& table, int max_tokens) const;
  void AddFork(int point) { schedule_->AddFork(point); }

  // Notes the end of a load. `source` is empty after a miss.
  void OnLoad(GroupBlock of, std::optional<Tier> source);
  bool has_missed() const { return has_missed_; }
  // Returns the tier that a block before point() counts as a hit in: the farthest that one of its
  // pages was loaded from, in this attempt or an earlier one.
  Tier SourceOf(const CachedPrefix& prefix, int block) const;

  // Ends an attempt that has all the head's blocks and no loads left, by taking the head out of
  // `table`. It adds to `totals` what the hit has lost.
  std::unique_ptr<Checkpointer> Finish(const CachedPrefix& prefix, PageTable& table,
                                       CheckpointTotals& totals);

 private:
  int point_ = 0;
  int head_pages_ = 0;
  int window_pages_ = 0;              // Those of the head that are the window's, blank or not.
  std::vector<PageName> checkpoint_;  // One for each of the checkpoint's pages.
  std::optional<CheckpointSchedule> schedule_;
  bool has_missed_ = false;

  // The rest lasts through the attempts.
  std::vector<Tier> sources_;
  int attempts_ = 0;
  int first_point_ = 0;    // The point of the first attempt.
  int absent_blocks_ = 0;  // The cached blocks that the first attempt found no checkpoint for.
};

}  // namespace rekindle
