#include "engine/kv/checkpoint_schedule.h"

#include <algorithm>
#include <cstdlib>

namespace rekindle {
namespace {

// A long prompt also gets checkpoints at regular intervals, so that an edit in its middle or a
// preemption does not lose all of it. An interval's full blocks take this many times the bytes of a
// checkpoint, and it has at least kLeastIntervalTokens.
constexpr int kIntervalBytesRatio = 6;
constexpr int kLeastIntervalTokens = 4096;
// Each fork ends a slice and takes a checkpoint's memory, so one prompt serves only this many.
constexpr int kMostForks = 8;

}  // namespace

int CheckpointInterval(const CacheShape& shape, int block_tokens) {
  const int window_blocks = BlocksFor(shape.window_tokens, block_tokens);
  const int checkpoint_pages = window_blocks * shape.window_pages + shape.state_pages;
  return std::max(kIntervalBytesRatio * checkpoint_pages,
                  BlocksFor(kLeastIntervalTokens, block_tokens));
}

CheckpointSchedule::CheckpointSchedule(const CachedPrefix& prefix, const RewriteForecast& rewrite,
                                       int resume_point, int cached_end)
    : last_point_(prefix.last_point()) {
  const CacheShape& shape = prefix.shape();
  const int block_tokens = prefix.block_tokens();
  // A sequence that has been preempted in its answer goes on from its end, whatever its client
  // does.
  if (!rewrite.is_sure || prefix.tokens() != rewrite.tokens) {
    if (last_point_ > resume_point) Add(last_point_);
    if (prefix.stable_point() > resume_point) Add(prefix.stable_point());
  }
  if (rewrite.kept_point > resume_point) Add(*rewrite.kept_point);
  if (shape.full_pages == 0) {
    // The first window serves every point within it, which is where system prompts end.
    const int point = shape.window_tokens / block_tokens;
    if (point > resume_point && point < last_point_) Add(point);
    if (shape.state_pages == 0) return;
  }
  if (cached_end > resume_point && cached_end != rewrite.own_fork) Add(cached_end);
  const int interval = CheckpointInterval(shape, block_tokens);
  // One that is within half an interval of another would save little.
  const int margin = interval / 2;
  for (int point = interval; point + margin < last_point_; point += interval) {
    if (point - margin > resume_point && std::abs(point - cached_end) > margin) Add(point);
  }
}

void CheckpointSchedule::AddFork(int point) {
  if (point <= last_point_ && forks_ < kMostForks && Add(point)) ++forks_;
}

bool CheckpointSchedule::Add(int point) {
  const auto place = std::ranges::lower_bound(points_, point);
  if (place != points_.end() && *place == point) return false;
  points_.insert(place, point);
  return true;
}

std::optional<int> CheckpointSchedule::FirstFrom(int point) const {
  const auto place = std::ranges::lower_bound(points_, point);
  return place == points_.end() ? std::nullopt : std::optional(*place);
}

}  // namespace rekindle
