#include "agent/cache/prefetch/prefetcher.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace rekindle {
namespace {

// This many loads at once keep a link busy, and a request's load never waits behind more.
constexpr int kMaxLoads = 4;
constexpr size_t kMaxJobs = 256;
constexpr absl::Duration kRequestedLifetime = absl::Seconds(60);
constexpr absl::Duration kRetryAfter = absl::Milliseconds(50);
// A prediction must be right at least this often to be worth its room. It is about the chance that
// a block which it displaces from host memory is asked for just as soon.
constexpr double kMinPrecision = 0.15;
constexpr int kMaxPause = 64;

// Whether the source predicts a chain from the use of another chain. These are the least certain
// predictions, and they stop fetching once a quarter of the host tier is pinned, not a third.
bool IsByContext(PrefetchSource source) { return source >= PrefetchSource::kFollows; }
bool IsPredicted(PrefetchSource source) { return source >= PrefetchSource::kRhythm; }

}  // namespace

Prefetcher::Prefetcher(const CacheLimits& limits, const PredictionSources& predictions,
                       const TierPlanner& planner)
    : limits_(limits),
      planner_(planner),
      predicts_(limits.host_tier && !predictions.empty()),
      predictor_(predictions, limits.shape, limits.block_tokens) {}

void Prefetcher::Request(PrefetchSource source, std::vector<BlockKey> keys, absl::Time now) {
  if (!limits_.host_tier) return;
  Add({source, std::make_shared<const std::vector<BlockKey>>(std::move(keys)),
       now + kRequestedLifetime, now});
}

void Prefetcher::Add(PrefetchCandidate candidate) {
  // A pinned block cannot be evicted for its age, so the candidate must expire first.
  candidate.until = std::min(candidate.until, candidate.used + limits_.max_age);
  const auto place = std::ranges::find_if(
      jobs_, [&](const Job& other) { return other.candidate.source > candidate.source; });
  jobs_.insert(place, {std::move(candidate)});
  if (jobs_.size() > kMaxJobs) {
    Close(jobs_.back());
    jobs_.pop_back();
  }
  wake_at_ = absl::InfinitePast();
}

void Prefetcher::OnPrefixUse(const PrefixUse& use, const ReuseUpdate& update, absl::Time now) {
  if (!predicts_) return;
  const Link link = planner_.links(now)[limits_.disks > 0 ? Tier::kNvme : Tier::kShared];
  const double block_s = static_cast<double>(limits_.block_bytes) / link.bytes_per_s;
  predictor_.OnPrefixUse(use, update, absl::Seconds(block_s), now);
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
  if (held == held_.end() || held->second.job == nullptr) return;
  Job& job = *held->second.job;
  ++job.used;
  ++ScoreOf(job).used_blocks;
  job.StopFetching();  // The request has come, and loads the rest of the chain itself.
  Release(key, held->second);
}

void Prefetcher::Fetched(const BlockKey& key, std::optional<int> slot) {
  --loading_;
  wake_at_ = absl::InfinitePast();
  HeldBlock& held = held_.at(key);
  held.slot = slot.value_or(-1);
  if (slot && held.job != nullptr) return;
  if (held.job != nullptr) {
    --held.job->fetched;
    held.job->StopFetching();
  }
  Release(key, held);
}

void Prefetcher::Release(const BlockKey& key, HeldBlock& held) {
  held.job = nullptr;
  if (!held.slot) return;
  if (*held.slot >= 0) plan_.ended.push_back(*held.slot);
  held_.erase(key);
}

PrefetchPlan Prefetcher::Plan(absl::FunctionRef<PerTier<Link>()> links, absl::Time now) {
  if (now >= wake_at_) {
    for (PrefetchCandidate& candidate : predictor_.TakeCandidates(now)) Add(std::move(candidate));
    wake_at_ = predictor_.next_due();
    const PerTier<Link> present = links();
    for (auto job = jobs_.begin(); job != jobs_.end();) {
      const bool is_over = now >= job->candidate.until;
      if (!is_over && Advance(*job, present)) wake_at_ = std::min(wake_at_, now + kRetryAfter);
      if (is_over || (!job->is_fetching() && job->used == job->fetched)) {
        Close(*job);
        job = jobs_.erase(job);
      } else {
        wake_at_ = std::min(wake_at_, job++->candidate.until);
      }
    }
  }
  plan_.wake_at = wake_at_;
  return std::exchange(plan_, {});
}

bool Prefetcher::Advance(Job& job, const PerTier<Link>& links) {
  const PrefetchSource source = job.candidate.source;
  // A tool call's chain is being evicted from the device, so a copy there will soon be gone.
  const bool trusts_device = source != PrefetchSource::kToolCall;
  for (; job.is_fetching(); ++job.next) {
    if (loading_ >= kMaxLoads) return true;
    const BlockKey& key = (*job.candidate.keys)[job.next];
    const Tier tier = planner_.NearestTier(key).value_or(Tier::kShared);
    if (tier == Tier::kHost || held_.contains(key)) continue;
    const bool is_on_device = on_devices_.contains(key.Short());
    if (is_on_device && (trusts_device || tier != Tier::kNvme)) continue;
    if (tier == Tier::kShared && !links[Tier::kShared].usable) break;
    // If the link's queue holds more than the prefetcher's own earlier loads, others need the link.
    const int64_t own_loads = loading_ - std::ssize(plan_.loads);
    if (links[tier].queued_bytes > own_loads * limits_.block_bytes) return true;
    if (std::ssize(held_) >= limits_.slots / (IsByContext(source) ? 4 : 3)) {
      if (!IsPredicted(source)) GiveUpWeakestPrediction();
      return true;
    }
    if (job.fetched == 0 && IsPredicted(source) && !ShouldTry(source)) break;
    held_[key] = {&job, std::nullopt, job.candidate.used};
    ++job.fetched;
    ++loading_;
    plan_.loads.push_back(key);
  }
  job.StopFetching();
  return false;
}

void Prefetcher::GiveUpWeakestPrediction() {
  const auto weakest = std::find_if(jobs_.rbegin(), jobs_.rend(),
                                    [](const Job& one) { return one.used < one.fetched; });
  if (weakest != jobs_.rend() && IsPredicted(weakest->candidate.source)) {
    weakest->candidate.until = absl::InfinitePast();
  }
}

bool Prefetcher::ShouldTry(PrefetchSource source) {
  Score& score = scores_[static_cast<size_t>(source)];
  if (score.passed++ < score.pause) return false;
  score.passed = 0;
  return true;
}

void Prefetcher::Close(Job& job) {
  if (job.fetched == 0) return;
  if (job.used < job.fetched) {
    for (const BlockKey& key : *job.candidate.keys) {
      const auto held = held_.find(key);
      if (held != held_.end() && held->second.job == &job) Release(key, held->second);
    }
  }
  Score& score = ScoreOf(job);
  const double share = 1.0 * job.used / job.fetched;
  score.wasted_blocks += job.fetched - job.used;
  score.precision += (share - score.precision) / 16;
  if (share >= kMinPrecision) {
    score.pause /= 4;
  } else if (score.precision < kMinPrecision) {
    score.pause = std::clamp(2 * score.pause, 1, kMaxPause);
  }
}

}  // namespace rekindle
