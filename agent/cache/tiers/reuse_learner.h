#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/eviction_policy.h"
#include "engine/kv/retention/reuse_model.h"

namespace rekindle {

// Learns from finished requests which chains come back, and makes the eviction policies that use
// what it has learned. One model serves all of a node's tiers. Not thread-safe.
class ReuseLearner {
 public:
  explicit ReuseLearner(const CacheLimits& limits)
      : mode_(limits.eviction), model_(kNodeAnchors, limits.block_tokens) {}
  ReuseLearner(const ReuseLearner&) = delete;
  ReuseLearner& operator=(const ReuseLearner&) = delete;

  // `is_last_tier` says that no lower tier keeps what this one evicts. The policy must not outlive
  // this.
  std::unique_ptr<EvictionPolicy> NewPolicy(bool is_last_tier) const {
    if (mode_ == EvictionMode::kLru) return NewLruPolicy();
    return NewAdaptivePolicy(model_, now_, is_last_tier);
  }

  // Sets the time by which the policies measure the ages of blocks.
  void SetTime(absl::Time now) { now_ = now; }

  // Predicts the reuse of a prompt whose request has just arrived.
  ReuseForecast Predict(std::span<const BlockKey> keys, const std::string& tenant) {
    return model_.Predict(keys, tenant);
  }

  // Learns from a request that has just ended.
  ReuseUpdate Observe(const PrefixUse& use, absl::Time now) {
    SetTime(now);
    return model_.Observe(use, now);
  }

  const ReuseModel& model() const { return model_; }

 private:
  const EvictionMode mode_;
  ReuseModel model_;
  absl::Time now_;
};

}  // namespace rekindle
