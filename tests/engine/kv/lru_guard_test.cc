#include "engine/kv/retention/lru_guard.h"

#include <gtest/gtest.h>

#include "engine/kv/block_pool.h"
#include "tests/engine/kv/reuse_workloads.h"

namespace rekindle {
namespace {

enum class PoolOrder : uint8_t { kLru, kLearnedAlone, kGuarded };

// Serves each request from a device's pool, in the steps that the scheduler takes.
Hits ReplayOnDevice(const ReuseWorkload& uses, int size, PoolOrder order) {
  ReuseModel model(kDeviceAnchors, 512);
  LruGuard guard(model, true, CacheShape(), 512);
  BlockPool pool(size, order == PoolOrder::kLru ? nullptr : &guard);
  absl::Time now = absl::UnixEpoch();
  Hits hits;
  for (PrefixUse use : uses) {
    use.checkpoints.clear();
    pool.SetTime(now += absl::Seconds(1));
    if (order == PoolOrder::kLearnedAlone) guard.OnEnd(BoundlessUse(), 0);
    guard.OnLookup(use.keys, absl::ToUnixNanos(now));
    std::vector<BlockPin> pins;
    for (const BlockKey& key : use.keys) pins.push_back(pool.Find(key));
    hits.push_back(static_cast<int>(
        std::ranges::find(pins, false, [](const BlockPin& pin) { return bool(pin); }) -
        pins.begin()));
    std::vector<size_t> computed;
    for (size_t i = 0; i < pins.size(); ++i) {
      if (!pins[i]) pins[computed.emplace_back(i)] = pool.Allocate();
    }
    for (const size_t i : computed) pool.Publish(use.keys[i], pins[i]);
    const ReuseForecast forecast = model.Observe(use, now).forecast;
    guard.OnEnd(use, absl::ToUnixNanos(now));
    for (; !pins.empty(); pins.pop_back()) {
      pool.Classify(pins.back(), forecast.ClassOf(std::ssize(pins) - 1));
    }
  }
  return hits;
}

Lead LeadOnDevice(const ReuseWorkload& uses, int size, PoolOrder order) {
  return LeadOver(ReplayOnDevice(uses, size, PoolOrder::kLru), ReplayOnDevice(uses, size, order),
                  uses);
}

TEST(LruGuard, KeepsUpWithLruWhereTheLearnedOrderAloneDoesNot) {
  const ReuseWorkload uses = SwappingTenants(300, 70);
  EXPECT_LT(LeadOnDevice(uses, 280, PoolOrder::kLearnedAlone).at_end, -0.7);
  EXPECT_GT(LeadOnDevice(uses, 280, PoolOrder::kGuarded).at_worst, -0.5);
}

TEST(LruGuard, IsAtNoMomentHalfAPointBehindUnderChangingTraffic) {
  for (int seed = 0; seed < 24; ++seed) {
    const ReuseWorkload uses = ChangingConversations(seed, 900);
    const int size = 50 << (seed % 4);
    EXPECT_GT(LeadOnDevice(uses, size, PoolOrder::kGuarded).at_worst, -0.5) << seed;
  }
}

TEST(LruGuard, KeepsMostOfWhatTheLearnedOrderGains) {
  const ReuseWorkload uses = Rhythm(2000, 40);
  const double alone = LeadOnDevice(uses, 200, PoolOrder::kLearnedAlone).at_end;
  EXPECT_GT(alone, 50);
  EXPECT_GT(LeadOnDevice(uses, 200, PoolOrder::kGuarded).at_end, 0.8 * alone);
}

TEST(LruGuard, KeepsUpWhereThereIsOnlyNoiseToLearn) {
  double worst_alone = 0;
  for (int seed = 0; seed < 12; ++seed) {
    const ReuseWorkload uses = RandomPrompts(seed, 500, 60);
    worst_alone = std::min(worst_alone, LeadOnDevice(uses, 280, PoolOrder::kLearnedAlone).at_end);
    EXPECT_GT(LeadOnDevice(uses, 280, PoolOrder::kGuarded).at_worst, -0.5) << seed;
  }
  EXPECT_LT(worst_alone, -1);
}

TEST(RiskBudget, AnOldLeadPaysForAtMostTwiceTheCapacity) {
  RiskBudget budget;
  budget.AddLead(10'000);
  budget.AddRequest(8, /*capacity_pages=*/100);
  EXPECT_TRUE(budget.Covers(200));
  EXPECT_FALSE(budget.Covers(201));
  EXPECT_EQ(budget.comparison().lead_blocks, 10'000);
}

TEST(RiskBudget, OnlyTheHighestStakeOfEachRequestCounts) {
  RiskBudget budget;
  budget.AddLead(8);
  budget.Risk({1, 3});
  budget.Risk({1, 7});
  EXPECT_EQ(budget.comparison().at_risk_blocks, 7);
  EXPECT_TRUE(budget.Covers(Stake{1, 8}));
  EXPECT_FALSE(budget.Covers(Stake{2, 2}));
  EXPECT_EQ(budget.Release({1, 7}), 4);
  EXPECT_EQ(budget.Release({1, 3}), 3);
}

}  // namespace
}  // namespace rekindle
