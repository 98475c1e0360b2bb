#include "engine/kv/state_pages.h"

#include <algorithm>

namespace rekindle {
namespace {

std::vector<BlockId> IdsOf(const std::vector<BlockPin>& pins) {
  std::vector<BlockId> ids(pins.size());
  std::ranges::transform(pins, ids.begin(), &BlockPin::id);
  return ids;
}

}  // namespace

bool StatePages::TakeSnapshot(BlockPool& pool, int point, int reserved) {
  REKINDLE_CHECK(published_ == point_);
  // The slice that reads the last snapshot is queued, so whatever reuses its pages comes later.
  snapshot_.clear();
  if (pool.available() - reserved < std::ssize(live_)) return false;
  TakeLastSnapshot(point);
  live_.resize(snapshot_.size());
  for (BlockPin& page : live_) page = pool.Allocate();
  return true;
}

void StatePages::TakeLastSnapshot(int point) {
  snapshot_ = std::exchange(live_, {});
  point_ = point;
}

void StatePages::FillSlice(Slice& slice, int block_tokens) const {
  slice.state_to = IdsOf(live_);
  if (slice.position == 0) return;
  slice.state_from = slice.position == point_ * block_tokens ? IdsOf(snapshot_) : slice.state_to;
}

void StatePages::Commit(const CachedPrefix& prefix, int position) {
  const int snapshot_end = point_ * prefix.block_tokens();
  if (position >= snapshot_end && published_ != point_) {
    BlockPool& pool = prefix.pool();
    for (int page = 0; page < std::ssize(snapshot_); ++page) {
      const BlockKey key = prefix.KeyOf({CacheGroup::kState, point_ - 1}, page);
      if (pool.Publish(key, snapshot_[page], {CacheGroup::kState, page})) {
        pool.SetKeeping(snapshot_[page], Keeping::kProvisional);
      }
      if (published_ == 0) continue;
      pool.DiscardIfProvisional(prefix.KeyOf({CacheGroup::kState, published_ - 1}, page));
    }
    published_ = point_;
  }
  if (position > snapshot_end) snapshot_.clear();
}

void StatePages::ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const {
  std::ranges::for_each(live_, visit);
  std::ranges::for_each(snapshot_, visit);
}

}  // namespace rekindle
