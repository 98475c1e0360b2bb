#include "agent/cache/cache_core.h"

#include <gtest/gtest.h>

#include "tests/agent/cache/modelled_node.h"

namespace rekindle {
namespace {

// ModelledNode fails the test if a plan answers a call that the driver did not make.
TEST(CacheCoreTest, APrefetchWaitsForExpectedLoadsAndIsNotAnsweredToTheDriver) {
  ModelledNode node(ModelLimits(12, 1, 100));
  const std::vector<BlockKey> keys = Chain("a", 3);
  node.disks[0] = {keys.begin(), keys.end()};
  node.Settle();

  PerTier<int> change;
  change[Tier::kNvme] = 1;
  node.expected.Add(change);
  node.core.Prefetch(PrefetchSource::kApi, keys, node.now);
  node.Settle();
  EXPECT_TRUE(node.reported[Tier::kHost].empty());

  change[Tier::kNvme] = -1;
  node.expected.Add(change);
  node.now = node.wake_at;
  node.Settle();
  EXPECT_EQ(node.reported[Tier::kHost], std::set(keys.begin(), keys.end()));
  for (const BlockKey& key : keys) node.Load(key);
  node.Settle();
  EXPECT_EQ(node.core.prefetcher().score(PrefetchSource::kApi).used_blocks, 3);
}

TEST(CacheCoreTest, BlocksComputedBeforeAndAfterSavingBeginsAreRecalledAndWritten) {
  for (const bool saves_at_stop : {true, false}) {
    CacheLimits limits = ModelLimits(16, 1, 100);
    limits.host_tier = false;
    limits.saves_at_stop = saves_at_stop;
    ModelledNode node(limits);
    node.Compute(Chain("before", 3), /*to_disk=*/false);
    node.Settle();
    ASSERT_TRUE(node.disks[0].empty());

    node.core.BeginSaving(node.now);
    node.Compute(Chain("after", 2), /*to_disk=*/false);
    node.Settle();
    EXPECT_EQ(node.disks[0].size(), saves_at_stop ? 5 : 0);
    EXPECT_TRUE(node.core.disks_settled());
  }
}

}  // namespace
}  // namespace rekindle
