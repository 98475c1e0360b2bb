#include "agent/cache/shared/checkpoint_search.h"

#include <algorithm>
#include <map>
#include <set>

#include "engine/kv/checkpoint_schedule.h"

namespace rekindle {
namespace {

class CheckpointSearch {
 public:
  CheckpointSearch(const CacheLimits& limits, std::span<const BlockKey> keys,
                   const std::set<GroupBlock>& held,
                   absl::FunctionRef<StatusOr<bool>(const BlockKey&)> exists,
                   absl::FunctionRef<bool()> is_late)
      : shape_(limits.shape),
        block_tokens_(limits.block_tokens),
        keys_(keys),
        held_(held),
        exists_(exists),
        is_late_(is_late) {}

  // Returns the latest point up to `end` that has a checkpoint. Without help from the volume, that
  // is the latest one that is held elsewhere.
  int LatestPoint(int end) {
    const int held_point = ResumePoint(
        shape_, end, [&](GroupBlock of) { return held_.contains(of); }, block_tokens_);
    const int interval = CheckpointInterval(shape_, block_tokens_);
    for (int point = end;
         point > held_point && misses_ < kMaxCheckpointMisses && status_.ok() && !is_late_();) {
      const int candidate = NextCandidate(point);
      if (candidate == point) return point;
      point = misses_ < kMaxNearbyMisses ? candidate : candidate / interval * interval;
    }
    return held_point;
  }

  bool Holds(GroupBlock of) { return !is_late_() && IsWhole(of); }
  const Status& status() const { return status_; }

 private:
  enum class Finding : uint8_t { kUnknown, kMissing, kHasLastPage, kWhole };

  // Returns `point` if it has a checkpoint, and otherwise the latest earlier point that may have
  // one. A missing block of a window rules out every point after it whose window has that block.
  int NextCandidate(int point) {
    if (shape_.state_pages > 0 && !HasLastPage({CacheGroup::kState, point - 1})) return point - 1;
    int present = shape_.FirstWindowBlock(point * block_tokens_, block_tokens_);
    if (shape_.window_pages > 0 && present < point) {
      // The window's first block is tried first, so that a miss skips a whole window.
      if (!HasLastPage({CacheGroup::kWindow, present})) return present;
      if (int missing = point - 1; !HasLastPage({CacheGroup::kWindow, missing})) {
        while (missing - present > 1) {
          const int middle = (present + missing) / 2;
          (HasLastPage({CacheGroup::kWindow, middle}) ? present : missing) = middle;
        }
        return missing;
      }
    }
    for (const GroupBlock of : CheckpointAt(shape_, point, block_tokens_)) {
      if (!IsWhole(of)) return of.block;
    }
    return point;
  }

  bool HasLastPage(GroupBlock of) {
    if (held_.contains(of)) return true;
    Finding& finding = findings_[of];
    if (finding == Finding::kUnknown) {
      finding = Exists(of, shape_.pages(of.group) - 1) ? Finding::kHasLastPage : Finding::kMissing;
    }
    return finding != Finding::kMissing;
  }

  bool IsWhole(GroupBlock of) {
    if (held_.contains(of)) return true;
    Finding& finding = findings_[of];
    if (finding == Finding::kUnknown && is_late_()) return true;
    if (!HasLastPage(of)) return false;
    for (int page = 0; finding != Finding::kWhole && page + 1 < shape_.pages(of.group); ++page) {
      if (is_late_() || Exists(of, page)) continue;
      finding = Finding::kMissing;
      return false;
    }
    finding = Finding::kWhole;
    return true;
  }

  bool Exists(GroupBlock of, int page) {
    if (!status_.ok()) return false;
    const StatusOr<bool> exists =
        exists_(PageKey(shape_, of, keys_[of.block], page, block_tokens_));
    status_ = exists.status();
    if (exists.value_or(false)) return true;
    ++misses_;
    return false;
  }

  const CacheShape shape_;
  const int block_tokens_;
  const std::span<const BlockKey> keys_;
  const std::set<GroupBlock>& held_;
  const absl::FunctionRef<StatusOr<bool>(const BlockKey&)> exists_;
  const absl::FunctionRef<bool()> is_late_;
  std::map<GroupBlock, Finding> findings_;
  int misses_ = 0;
  Status status_;
};

}  // namespace

StatusOr<std::vector<GroupBlock>> SearchCheckpoint(
    const CacheLimits& limits, std::span<const BlockKey> keys, const std::set<GroupBlock>& held,
    absl::FunctionRef<StatusOr<bool>(const BlockKey&)> exists, absl::FunctionRef<bool()> is_late) {
  CheckpointSearch search(limits, keys, held, exists, is_late);
  const int point = search.LatestPoint(static_cast<int>(keys.size()));
  std::vector<GroupBlock> found = CheckpointAt(limits.shape, point, limits.block_tokens);
  // With no run of full blocks, only a block beyond the gap shows the engine that a page was lost.
  if (const GroupBlock beyond = {CacheGroup::kWindow, point + 1};
      limits.shape.full_pages == 0 && beyond.block < std::ssize(keys) && search.Holds(beyond)) {
    found.push_back(beyond);
  }
  RETURN_IF_ERROR(search.status());
  std::erase_if(found, [&](GroupBlock of) { return held.contains(of); });
  return found;
}

}  // namespace rekindle
