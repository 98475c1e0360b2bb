#include "agent/cache/prefetch/prefetcher.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace rekindle {
namespace {

// Enough to keep a link busy, and all that a request's load can find in its way.
constexpr int kLoadsAtOnce = 4;
constexpr size_t kMostErrands = 256;
constexpr absl::Duration kAskedPatience = absl::Seconds(60);
constexpr absl::Duration kRetryAfter = absl::Milliseconds(50);
// About the chance that what a guess displaces from host memory is asked for as soon.
constexpr double kLeastPrecision = 0.15;
constexpr int kLongestPause = 64;

bool IsByContext(PrefetchSource source) { return source >= PrefetchSource::kFollows; }
bool IsPredicted(PrefetchSource source) { return source >= PrefetchSource::kRhythm; }

}  // namespace

Prefetcher::Prefetcher(const CacheLimits& limits, const PredictionSources& predictions,
                       const TierPlanner& planner)
    : limits_(limits),
      planner_(planner),
      predicts_(limits.host_tier && !predictions.empty()),
      predictor_(predictions) {}

void Prefetcher::Request(PrefetchSource source, std::vector<BlockKey> keys, absl::Time now) {
  if (!limits_.host_tier) return;
  Add({source, std::make_shared<const std::vector<BlockKey>>(std::move(keys)), now + kAskedPatience,
       now});
}

void Prefetcher::Add(PrefetchCandidate guess) {
  guess.until = std::min(guess.until, guess.used + limits_.max_age);  // Held blocks cannot expire.
  const auto place = std::ranges::find_if(
      errands_, [&](const Errand& other) { return other.guess.source > guess.source; });
  errands_.insert(place, {std::move(guess)});
  if (errands_.size() > kMostErrands) {
    Close(errands_.back());
    errands_.pop_back();
  }
  wake_at_ = absl::InfinitePast();
}

void Prefetcher::OnPrefixUse(const PrefixUse& visit, const ReuseUpdate& lesson, absl::Time now) {
  if (!predicts_) return;
  const Link link = planner_.links(now)[limits_.disks > 0 ? Tier::kNvme : Tier::kShared];
  const double block_s = static_cast<double>(limits_.block_bytes) / link.bytes_per_s;
  predictor_.OnPrefixUse(visit, lesson, absl::Seconds(block_s), now);
  wake_at_ = std::min(wake_at_, predictor_.next_due());
}

void Prefetcher::OnDevice(std::span<const BlockChange> changes, absl::Time now) {
  if (!predicts_ || changes.empty()) return;
  for (const BlockChange& change : changes) {
    const auto copies = on_devices_.try_emplace(change.key.Short(), 0).first;
    copies->second += change.held ? 1 : -1;
    if (copies->second > 0) continue;
    on_devices_.erase(copies);
    predictor_.OnLeftDevice(change.key, now);
  }
  wake_at_ = std::min(wake_at_, predictor_.next_due());
}

void Prefetcher::OnLoad(const BlockKey& key) {
  if (held_.empty()) return;
  const auto held = held_.find(key);
  if (held == held_.end() || held->second.errand == nullptr) return;
  Errand& errand = *held->second.errand;
  ++errand.used;
  ++ScoreOf(errand).used_blocks;
  errand.StopFetching();  // Its request has come, and loads the rest.
  Release(key, held->second);
}

void Prefetcher::Fetched(const BlockKey& key, std::optional<int> slot) {
  --loading_;
  wake_at_ = absl::InfinitePast();
  Held& held = held_.at(key);
  held.slot = slot.value_or(-1);
  if (slot && held.errand != nullptr) return;
  if (held.errand != nullptr) {
    --held.errand->fetched;
    held.errand->StopFetching();
  }
  Release(key, held);
}

void Prefetcher::Release(const BlockKey& key, Held& held) {
  held.errand = nullptr;
  if (!held.slot) return;
  if (*held.slot >= 0) plan_.ended.push_back(*held.slot);
  held_.erase(key);
}

PrefetchPlan Prefetcher::Plan(absl::FunctionRef<PerTier<Link>()> links, absl::Time now) {
  if (now >= wake_at_) {
    for (PrefetchCandidate& guess : predictor_.TakeGuesses(now)) Add(std::move(guess));
    wake_at_ = predictor_.next_due();
    const PerTier<Link> present = links();
    for (auto errand = errands_.begin(); errand != errands_.end();) {
      const bool is_over = now >= errand->guess.until;
      if (!is_over && Advance(*errand, present)) wake_at_ = std::min(wake_at_, now + kRetryAfter);
      if (is_over || (!errand->is_fetching() && errand->used == errand->fetched)) {
        Close(*errand);
        errand = errands_.erase(errand);
      } else {
        wake_at_ = std::min(wake_at_, errand++->guess.until);
      }
    }
  }
  plan_.wake_at = wake_at_;
  return std::exchange(plan_, {});
}

bool Prefetcher::Advance(Errand& errand, const PerTier<Link>& links) {
  const PrefetchSource source = errand.guess.source;
  // Its chain is on its way out of the device.
  const bool trusts_device = source != PrefetchSource::kToolCall;
  for (; errand.is_fetching(); ++errand.next) {
    if (loading_ >= kLoadsAtOnce) return true;
    const BlockKey& key = (*errand.guess.keys)[errand.next];
    const Tier tier = planner_.NearestTier(key).value_or(Tier::kShared);
    if (tier == Tier::kHost || held_.contains(key)) continue;
    const bool is_on_device = on_devices_.contains(key.Short());
    if (is_on_device && (trusts_device || tier != Tier::kNvme)) continue;
    if (tier == Tier::kShared && !links[Tier::kShared].usable) break;
    const int64_t own_loads = loading_ - std::ssize(plan_.loads);
    if (links[tier].queued_bytes > own_loads * limits_.block_bytes) return true;
    if (std::ssize(held_) >= limits_.slots / (IsByContext(source) ? 4 : 3)) {
      if (!IsPredicted(source)) GiveUpWeakestPrediction();
      return true;
    }
    if (errand.fetched == 0 && IsPredicted(source) && !Heeds(source)) break;
    held_[key] = {&errand, std::nullopt, errand.guess.used};
    ++errand.fetched;
    ++loading_;
    plan_.loads.push_back(key);
  }
  errand.StopFetching();
  return false;
}

void Prefetcher::GiveUpWeakestPrediction() {
  const auto weakest = std::find_if(errands_.rbegin(), errands_.rend(),
                                    [](const Errand& one) { return one.used < one.fetched; });
  if (weakest != errands_.rend() && IsPredicted(weakest->guess.source)) {
    weakest->guess.until = absl::InfinitePast();
  }
}

bool Prefetcher::Heeds(PrefetchSource source) {
  Score& score = scores_[static_cast<size_t>(source)];
  if (score.passed++ < score.pause) return false;
  score.passed = 0;
  return true;
}

void Prefetcher::Close(Errand& errand) {
  if (errand.fetched == 0) return;
  if (errand.used < errand.fetched) {
    for (const BlockKey& key : *errand.guess.keys) {
      const auto held = held_.find(key);
      if (held != held_.end() && held->second.errand == &errand) Release(key, held->second);
    }
  }
  Score& score = ScoreOf(errand);
  const double share = 1.0 * errand.used / errand.fetched;
  score.wasted_blocks += errand.fetched - errand.used;
  score.precision += (share - score.precision) / 16;
  if (share >= kLeastPrecision) {
    score.pause /= 4;
  } else if (score.precision < kLeastPrecision) {
    score.pause = std::clamp(2 * score.pause, 1, kLongestPause);
  }
}

}  // namespace rekindle
