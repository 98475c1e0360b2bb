#include "agent/cache/shared/backdating.h"

#include <algorithm>
#include <array>

namespace rekindle {
namespace {

// The lifetimes that a backdated chain may get, as shares of the turnover. There are two to each
// doubling, as with the ages in ReuseModel. None is shorter than an eighth, because the model
// underestimates reuse: an agent never sees the return of a session that has moved to another node.
constexpr std::array kStays = {0.125, 0.1875, 0.25, 0.375, 0.5, 0.75};
constexpr int kTokensPerMark = 512;

// Returns the key of the mark of the checkpoint after this block. The block's own mark has its key.
uint64_t CheckpointMark(const BlockKey& key) { return ~key.Short(); }

}  // namespace

Backdating BackdatingFor(const ReuseModel& model, const ReuseForecast& forecast,
                         absl::Duration turnover) {
  const auto worth = [&](ReuseClass kind, double share) {
    return model.block_compute_s(kind) *
           model.HitDensity(kind, share * absl::ToDoubleSeconds(turnover));
  };
  float least_worth = worth(kAnyClass, 1);
  for (const double stay : kStays) least_worth = std::min(least_worth, worth(kAnyClass, stay));
  for (const double stay : kStays) {
    if (worth(forecast.own, stay) < least_worth)
      return {forecast.shared_blocks, turnover * (1 - stay)};
  }
  return {};
}

void Backdater::SetTurnover(absl::Duration turnover, absl::Time now) {
  if (std::exchange(turnover_, turnover) == turnover || turnover == absl::ZeroDuration()) return;
  removed_ns_ = absl::ToUnixNanos(now - turnover);
}

Backdating Backdater::OnEnd(const PrefixUse& use, const ReuseForecast& forecast, absl::Time now) {
  Evict(now);
  const std::vector<Place> places = PlacesOf(use, forecast.shared_blocks);
  int64_t new_risk_blocks = 0;
  for (const Place& place : places) {
    if (place.point > forecast.shared_blocks) new_risk_blocks += place.blocks;
    const auto mark = marks_.find(place.key);
    if (mark != marks_.end()) new_risk_blocks -= mark->second.at_risk_blocks;
  }
  budget_.AddLead(
      LeadOf(std::span(use.keys).first(std::min<size_t>(use.prompt_blocks, use.keys.size()))));
  budget_.AddRequest(use.prompt_blocks, volume_.pages);

  // The turnover may come from another pool's files, which outlive this agent's age limit.
  const absl::Duration turnover = std::min(turnover_, max_age_);
  Backdating backdating;
  if (forgotten_ns_ <= absl::ToUnixNanos(now - turnover) && budget_.Covers(new_risk_blocks)) {
    backdating = BackdatingFor(model_, forecast, turnover);
  }
  int64_t used_ns = absl::ToUnixNanos(now + kFileTimeStep);
  for (const Place& place : places) {
    used_ns -= place.pages * absl::ToInt64Nanoseconds(kFileTimeStep);
    Renew(place, used_ns, used_ns - absl::ToInt64Nanoseconds(backdating.Of(place.point - 1)));
  }
  return backdating;
}

std::vector<Backdater::Place> Backdater::PlacesOf(const PrefixUse& use, int shared_blocks) const {
  std::vector<Place> places;
  const int stride = std::max(1, kTokensPerMark / block_tokens_);
  const int end = shape_.full_pages * static_cast<int>(use.keys.size());
  for (int point = 1, previous = 0; point <= end; ++point) {
    const uint64_t key = use.keys[point - 1].Short();
    if (point % stride == 0 || point == end || point == shared_blocks || marks_.contains(key) ||
        std::ranges::binary_search(use.checkpoints, point)) {
      const int blocks = point - std::exchange(previous, point);
      places.push_back({key, point, blocks, shape_.is_plain() ? blocks : 0});
    }
  }
  int previous = 0;
  for (const int point : use.checkpoints) {
    if (point == previous) continue;
    const int first = shape_.FirstWindowBlock(point * block_tokens_, block_tokens_);
    const int pages =
        shape_.window_pages * (point - std::clamp(first, previous, point)) + shape_.state_pages;
    places.push_back({CheckpointMark(use.keys[point - 1]), point, pages, point - previous});
    previous = point;
  }
  if (previous > 0) std::ranges::stable_sort(places, {}, &Place::point);
  return places;
}

// No file has a later time than those before it, so the last mark that is held gives the hit.
int Backdater::LeadOf(std::span<const BlockKey> prompt) const {
  int point = 0;
  int lru_point = 0;
  for (int end = static_cast<int>(prompt.size()); end > 0 && (point == 0 || lru_point == 0);
       --end) {
    const BlockKey& key = prompt[end - 1];
    const auto mark = marks_.find(shape_.is_plain() ? key.Short() : CheckpointMark(key));
    if (mark == marks_.end()) continue;
    if (mark->second.on_volume) point = std::max(point, end);
    if (mark->second.in_lru) lru_point = std::max(lru_point, end);
  }
  return point - lru_point;
}

void Backdater::Renew(const Place& place, int64_t used_ns, int64_t file_ns) {
  const auto earlier = marks_.find(place.key);
  if (earlier != marks_.end() && earlier->second.on_volume) {
    file_ns = std::max(file_ns, earlier->second.file_ns);
  }
  LeaveVolume(place.key);
  LeaveLru(place.key);
  const int at_risk_blocks = file_ns < used_ns ? place.blocks : 0;
  marks_[place.key] = {used_ns, file_ns, place.pages, at_risk_blocks, true, true};
  budget_.Risk({.blocks = at_risk_blocks});
  volume_.by_time.emplace(file_ns, place.key);
  lru_.by_time.emplace(used_ns, place.key);
  volume_.pages += place.pages;
  lru_.pages += place.pages;
}

void Backdater::Evict(absl::Time now) {
  const int64_t expired_ns = absl::ToUnixNanos(now - max_age_);
  while (!volume_.by_time.empty() &&
         volume_.by_time.begin()->first <= std::max(removed_ns_, expired_ns)) {
    LeaveVolume(volume_.by_time.begin()->second);
  }
  // If files leave by their age, LRU is not short of room either.
  const bool is_full = removed_ns_ > expired_ns;
  while (!lru_.by_time.empty()) {
    const auto [used_ns, key] = *lru_.by_time.begin();
    const bool overflows = is_full && lru_.pages - marks_.at(key).pages >= volume_.pages;
    if (!overflows && used_ns > expired_ns) break;
    LeaveLru(key);
  }
  while (marks_.size() > kMostMarks) {
    const uint64_t key = (volume_.by_time.empty() ? lru_ : volume_).by_time.begin()->second;
    forgotten_ns_ = std::max(forgotten_ns_, marks_.at(key).used_ns);
    LeaveVolume(key);
    LeaveLru(key);
  }
}

void Backdater::LeaveVolume(uint64_t key) {
  const auto mark = marks_.find(key);
  if (mark == marks_.end() || !std::exchange(mark->second.on_volume, false)) return;
  volume_.by_time.erase({mark->second.file_ns, key});
  volume_.pages -= mark->second.pages;
  if (!mark->second.in_lru) marks_.erase(mark);
}

void Backdater::LeaveLru(uint64_t key) {
  const auto mark = marks_.find(key);
  if (mark == marks_.end() || !std::exchange(mark->second.in_lru, false)) return;
  lru_.by_time.erase({mark->second.used_ns, key});
  lru_.pages -= mark->second.pages;
  budget_.Release({.blocks = std::exchange(mark->second.at_risk_blocks, 0)});
  if (!mark->second.on_volume) marks_.erase(mark);
}

}  // namespace rekindle
