#include "agent/cache/tiers/nvme_evictor.h"

#include <gtest/gtest.h>

#include "tests/agent/cache/modelled_node.h"

namespace rekindle {
namespace {

TEST(NvmeEvictorTest, BothTiersEvictTheOldestChainFromItsEnd) {
  ModelledNode node(ModelLimits(6, 1, 7));
  const std::vector<BlockKey> a = Chain("a", 5);
  node.Save(a);
  node.Save(Chain("b", 4));
  node.Lookup(a);
  node.Plan();
  EXPECT_EQ(node.last_prefix.tiers, (std::vector{Tier::kHost, Tier::kHost, Tier::kNvme}));
}

TEST(NvmeEvictorTest, BlocksLeaveBothTiersAtTheirMaximumAgeWithNothingElseHappening) {
  CacheLimits limits = ModelLimits(8, 2, 100);
  limits.max_age = absl::Hours(1);
  limits.eviction = EvictionMode::kAdaptive;
  ModelledNode node(limits);
  const std::vector<BlockKey> used_again = Chain("a", 3);
  node.Save(used_again);
  node.Save(Chain("b", 3));
  const absl::Time saved = node.now;
  node.now += absl::Minutes(30);
  node.Lookup(used_again);

  const auto idle_until = [&](absl::Time end) {
    for (node.Settle(); node.wake_at <= end; node.Settle()) node.now = node.wake_at;
    EXPECT_EQ(node.reported[Tier::kHost], node.reported[Tier::kNvme]);
    return node.disks[0].size() + node.disks[1].size();
  };
  EXPECT_EQ(idle_until(saved + absl::Minutes(59)), 6);
  EXPECT_EQ(idle_until(saved + absl::Minutes(60)), 3);
  EXPECT_EQ(node.reported[Tier::kHost], std::set(used_again.begin(), used_again.end()));
  EXPECT_EQ(idle_until(saved + absl::Minutes(90)), 0);
  EXPECT_EQ(node.wake_at, absl::InfiniteFuture());
}

TEST(NvmeEvictorTest, FilesThatExpireWhileADiskIsReadOnlyGoLater) {
  CacheLimits limits = ModelLimits(8, 1, 100);
  limits.max_age = absl::Hours(1);
  ModelledNode node(limits);
  node.Save(Chain("a", 3));
  node.now += absl::Minutes(61);
  node.Plan();
  ASSERT_EQ(node.Running(DiskJob::Kind::kRemove), 1);
  node.core.DiskFinished(ModelledNode::Take(node.jobs, 0).id, CacheFault::kReadOnly, node.now);
  node.Save(Chain("a", 1));
  EXPECT_EQ(node.disks[0].size(), 3);
  node.now += absl::Minutes(10);
  node.Settle();
  EXPECT_EQ(node.disks[0], std::set{Chain("a", 1)[0]});
}

}  // namespace
}  // namespace rekindle
