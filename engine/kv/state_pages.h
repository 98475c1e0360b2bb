#pragma once

#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/kv/block_pool.h"
#include "engine/kv/cached_prefix.h"
#include "engine/step.h"

namespace rekindle {

// The recurrent state of one running sequence. Steps update the live state in place. A snapshot is
// taken without a copy: the live state's pages become the snapshot, and the next slice reads those
// and writes new ones. It holds at most one snapshot, until the slice that reads it has ended. For
// a model without a state it holds nothing. Not thread-safe.
//
// A snapshot is published as provisional, and is discarded when the next one is published, unless a
// checkpoint has claimed it by then. So an answer leaves one snapshot, however long it is.
class StatePages {
 public:
  // `snapshot` is the published one at `point`, or is empty if that is 0.
  StatePages(int point, std::vector<BlockPin> snapshot, std::vector<BlockPin> live)
      : live_(std::move(live)), snapshot_(std::move(snapshot)), point_(point), published_(point) {}

  int pages() const { return static_cast<int>(live_.size() + snapshot_.size()); }
  // Whether it holds a snapshot whose release will make room for the next.
  bool holds_own_snapshot() const { return !snapshot_.empty() && snapshot_.back().is_last(); }
  // The resume point of the latest snapshot that it has taken or started from.
  int point() const { return point_; }

  // Makes the live state the snapshot at `point`, where the planned slices end. Returns false if
  // the pool lacks the pages for a new live state, beside `reserved` others. The last snapshot must
  // have been published.
  bool TakeSnapshot(BlockPool& pool, int point, int reserved);
  // Makes the live state the snapshot at `point`. No slice may follow.
  void TakeLastSnapshot(int point);
  // Sets the slice's states. It must follow the slices that were planned before it.
  void FillSlice(Slice& slice, int block_tokens) const;
  // Call this when the tokens before `position` have been computed. It publishes the snapshot if
  // they include its last token, and releases it if they include the next.
  void Commit(const CachedPrefix& prefix, int position);

  void ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const;

 private:
  std::vector<BlockPin> live_;
  std::vector<BlockPin> snapshot_;
  int point_;
  int published_;  // The resume point of the latest snapshot that has been published.
};

}  // namespace rekindle
