#include "agent/cache/tiers/tier_planner.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/agent/cache/modelled_node.h"

namespace rekindle {
namespace {

void TakeRandomStep(ModelledNode& node, const std::vector<BlockKey>& keys, std::mt19937& random) {
  const auto below = [&](size_t limit) { return random() % limit; };
  const size_t first = below(keys.size());
  const size_t action = below(100);
  node.now += absl::Milliseconds(below(200) == 0 ? below(8000) : below(20));
  if (action < 5) {
    node.Lookup({keys.begin() + static_cast<ptrdiff_t>(first), keys.end()});
  } else if (action < 20) {
    node.Load(keys[first]);
  } else if (action < 35) {
    node.Store(keys[first]);
  } else if (action < 50 && !node.loaded.empty()) {
    node.EndLoad(below(node.loaded.size()));
  } else if (action < 65 && !node.reserved.empty()) {
    node.EndStore(below(node.reserved.size()), below(8) != 0);
  } else if (action < 90 && !node.jobs.empty()) {
    const std::optional<CacheFault> fault = kCacheFaults[below(kCacheFaults.size())];
    node.Finish(below(node.jobs.size()), below(15) == 0 ? fault : std::nullopt);
  }
  if (below(3) != 0) node.Plan();
}

TEST(TierPlannerTest, RandomCallsFaultsAndHangsAgreeWithTheModel) {
  const std::vector<BlockKey> keys = Chain("a", 24);
  int hits = 0;
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    CacheLimits limits = ModelLimits(1 + seed % 11, seed % 4, 1 + seed % 7);
    limits.host_tier = limits.disks == 0 || seed % 3 != 0;
    limits.disk_jobs = 2 + seed % 5;
    if (seed % 2 == 1) limits.eviction = EvictionMode::kAdaptive;
    if (seed % 5 == 0) limits.max_age = absl::Seconds(2);
    ModelledNode node(limits);
    for (std::set<BlockKey>& disk : node.disks) {
      for (int i = 0; i < 8; ++i) disk.insert(keys[random() % keys.size()]);
    }
    for (int step = 0; step < 1500; ++step) TakeRandomStep(node, keys, random);
    hits += node.hits;

    node.Settle();
    EXPECT_TRUE(node.core.disks_settled());
    std::set<BlockKey> on_disk;
    int64_t files = 0;
    for (const std::set<BlockKey>& disk : node.disks) {
      on_disk.insert(disk.begin(), disk.end());
      files += std::ssize(disk);
    }
    EXPECT_EQ(node.reported[Tier::kNvme], on_disk);
    EXPECT_EQ(node.core.tiers().used_bytes(Tier::kNvme), files * kModelBlockBytes);
    EXPECT_EQ(node.core.tiers().used_bytes(Tier::kHost),
              std::ssize(node.reported[Tier::kHost]) * kModelBlockBytes);

    // Every slot can be used again, which shows that none was left pinned.
    std::set<int> slots;
    for (const BlockKey& key : Chain("new", limits.slots)) {
      node.Store(key);
      node.Plan();
      ASSERT_EQ(node.reserved.size(), 1);
      slots.insert(node.reserved[0].first);
      node.Load(key);
      node.EndStore(0, true);
      for (node.Plan(); !node.jobs.empty(); node.Plan()) node.Finish(0);
    }
    EXPECT_EQ(std::ssize(slots), limits.slots);
  }
  EXPECT_GT(hits, 1000);
}

TEST(TierPlannerTest, ALongListingHoldsUpNeitherStoresNorLoads) {
  for (const bool host_tier : {false, true}) {
    CacheLimits limits = ModelLimits(4, 1, 100);
    limits.host_tier = host_tier;
    ModelledNode node(limits);
    const BlockKey old = Chain("a", 1)[0];
    node.disks[0] = {old};
    for (const BlockKey& key : Chain("b", 5)) node.Store(key);
    node.FillStores();
    ASSERT_EQ(node.calls.size(), 3);
    ASSERT_EQ(node.wake_at, node.now + node.limits.max_listing_wait);
    node.now = node.wake_at;
    node.Load(old);
    for (node.FillStores(); node.jobs.size() > 1; node.FillStores()) node.Finish(1);
    EXPECT_EQ(node.hits, 1);
    EXPECT_TRUE(node.calls.empty());
  }
}

}  // namespace
}  // namespace rekindle
