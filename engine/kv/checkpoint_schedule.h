#pragma once

#include <optional>
#include <vector>

#include "engine/kv/cached_prefix.h"
#include "engine/kv/rewrite_tracker.h"

namespace rekindle {

// A long prompt gets checkpoints at the multiples of this many blocks, apart from those that are
// close to another of its checkpoints.
int CheckpointInterval(const CacheShape& shape, int block_tokens = kBlockTokens);

// The resume points at which a running sequence is still to make a checkpoint of the tokens that it
// arrived with. Not thread-safe.
class CheckpointSchedule {
 public:
  // The sequence resumes at `resume_point`, and the cache holds its blocks up to `cached_end`. If
  // that is later, another conversation has parted from this one there, and more may follow.
  CheckpointSchedule(const CachedPrefix& prefix, const RewriteForecast& rewrite, int resume_point,
                     int cached_end);

  // Adds a point at which another request will part from this one. Only a few are accepted.
  void AddFork(int point);

  // The last resume point before the last token.
  int last_point() const { return last_point_; }
  bool empty() const { return points_.empty(); }
  int front() const { return points_.front(); }
  void PopFront() { points_.erase(points_.begin()); }
  // Returns the first point that is not before `point`.
  std::optional<int> FirstFrom(int point) const;

 private:
  // Returns false if it was there already.
  bool Add(int point);

  int last_point_;
  int forks_ = 0;
  std::vector<int> points_;  // They ascend.
};

}  // namespace rekindle
