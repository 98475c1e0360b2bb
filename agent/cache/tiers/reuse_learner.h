#pragma once

#include <limits>
#include <memory>
#include <span>
#include <string>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/eviction_policy.h"
#include "engine/kv/retention/lru_guard.h"
#include "engine/kv/retention/reuse_model.h"

namespace rekindle {

// Learns from finished requests which chains come back, and makes the eviction policies that use
// what it has learned. One model serves all of a node's tiers, and host memory and NVMe each have
// an LruGuard. Not thread-safe.
class ReuseLearner {
 public:
  explicit ReuseLearner(const CacheLimits& limits)
      : mode_(limits.eviction),
        has_host_tier_(limits.host_tier),
        is_plain_(limits.shape.is_plain()),
        model_(kNodeAnchors, limits.block_tokens),
        host_(model_, /*is_last_tier=*/limits.disks == 0 && limits.shared_quota_bytes == 0,
              limits.shape, limits.block_tokens),
        nvme_(model_, /*is_last_tier=*/limits.shared_quota_bytes == 0, limits.shape,
              limits.block_tokens) {}
  ReuseLearner(const ReuseLearner&) = delete;
  ReuseLearner& operator=(const ReuseLearner&) = delete;

  // Returns the policy for host memory, or for one of the disks. It must not outlive this.
  std::unique_ptr<EvictionPolicy> NewPolicy(Tier tier) {
    const bool is_host = tier == Tier::kHost;
    if (mode_ == EvictionMode::kLru || (is_host && !has_host_tier_)) return NewLruPolicy();
    return NewAdaptivePolicy(is_host ? host_ : nvme_, now_);
  }

  // Sets the time by which the policies measure the ages of blocks.
  void SetTime(absl::Time now) { now_ = now; }

  // Compares each tier's hit with LRU's. Call it before the pages found are marked as used.
  void OnLookup(std::span<const BlockKey> keys, absl::Time now) {
    host_.OnLookup(keys, absl::ToUnixNanos(now));
    nvme_.OnLookup(keys, absl::ToUnixNanos(now));
  }
  void OnDemote(const BlockKey& key) {
    host_.OnDemote(key);
    nvme_.OnDemote(key);
  }

  // Predicts the reuse of a prompt whose request has just arrived.
  ReuseForecast Predict(std::span<const BlockKey> keys, const std::string& tenant, absl::Time now) {
    ReuseForecast forecast = model_.Predict(keys, tenant, now);
    // The shared part must reach the checkpoint at which conversations part.
    if (!is_plain_) forecast.shared_blocks = model_.MostSharedBlocks(forecast);
    return forecast;
  }

  // Returns how many blocks at the start of a chain go to NVMe. That is `worthwhile`, unless
  // skipping the others would risk falling behind LRU.
  int BlocksToWrite(std::span<const BlockKey> keys, int worthwhile) {
    constexpr int kAll = std::numeric_limits<int>::max();
    return worthwhile < kAll && nvme_.MaySkip(keys, worthwhile) ? worthwhile : kAll;
  }
  void OnSkippedWrite(const BlockKey& key, absl::Time now) {
    nvme_.OnSkip(key, absl::ToUnixNanos(now));
  }

  // Learns from a request that has just ended.
  ReuseUpdate Observe(const PrefixUse& use, absl::Time now) {
    SetTime(now);
    host_.OnEnd(use, absl::ToUnixNanos(now));
    nvme_.OnEnd(use, absl::ToUnixNanos(now));
    return model_.Observe(use, now);
  }

  const ReuseModel& model() const { return model_; }
  const LruComparison& comparison(Tier tier) const {
    return (tier == Tier::kHost ? host_ : nvme_).comparison();
  }

 private:
  const EvictionMode mode_;
  const bool has_host_tier_;
  const bool is_plain_;
  ReuseModel model_;
  LruGuard host_;
  LruGuard nvme_;
  absl::Time now_;
};

}  // namespace rekindle
