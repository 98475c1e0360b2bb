#include "agent/cache/tiers/nvme_queue.h"

#include <gtest/gtest.h>

#include "tests/agent/cache/modelled_node.h"

namespace rekindle {
namespace {

TEST(NvmeQueueTest, ServesHitsBeforeTheListingEndsAndReadsAKeyOnce) {
  ModelledNode node(ModelLimits(4, 1, 10));
  const std::vector<BlockKey> keys = Chain("a", 3);
  node.disks[0] = {keys[0], keys[1]};
  node.Lookup(keys);
  node.Plan();
  ASSERT_EQ(node.jobs.at(1).kind, DiskJob::Kind::kProbe);
  node.Finish(1);
  for (int i = 0; i < 3; ++i) node.Load(keys[0]);
  node.Plan();
  EXPECT_EQ(node.last_prefix.tiers.size(), 2);
  ASSERT_EQ(node.Running(DiskJob::Kind::kRead), 1);
  node.Finish(1);
  node.Plan();
  EXPECT_EQ(node.hits, 3);
  EXPECT_EQ(node.Running(DiskJob::Kind::kList), 1);
}

TEST(NvmeQueueTest, ReadsGoBeforeWritesAndAreMeasuredTogether) {
  ModelledNode node(ModelLimits(64, 1, 100));
  const std::vector<BlockKey> keys = Chain("a", 20);
  node.disks[0] = {keys.begin(), keys.end()};
  node.Settle();
  node.Store(Chain("b", 1)[0]);
  node.Plan();
  node.EndStore(0, true);
  for (const BlockKey& key : keys) node.Load(key);
  node.Plan();
  EXPECT_EQ(node.Running(DiskJob::Kind::kRead), 8);
  EXPECT_EQ(node.Running(DiskJob::Kind::kWrite), 0);
  EXPECT_EQ(node.core.links(node.now)[Tier::kNvme].queued_bytes, 20 * kModelBlockBytes);

  node.now += absl::Seconds(1);
  while (!node.jobs.empty()) node.Finish(0);
  EXPECT_DOUBLE_EQ(node.core.links(node.now)[Tier::kNvme].bytes_per_s, 8 * kModelBlockBytes);
  EXPECT_EQ(node.core.links(node.now + absl::Hours(1))[Tier::kNvme].bytes_per_s,
            Link().bytes_per_s);
  node.Settle();
  EXPECT_EQ(node.disks[0].size(), 21);
}

TEST(NvmeQueueTest, HungWritesLeaveTheHostTierWorkingAndTheDiskRecovers) {
  ModelledNode node(ModelLimits(4, 1, 100));
  node.Settle();
  for (const BlockKey& key : Chain("a", 2)) node.Store(key);
  node.Plan();
  while (!node.reserved.empty()) node.EndStore(0, true);
  node.Plan();
  ASSERT_EQ(node.Running(DiskJob::Kind::kWrite), 2);

  node.now = node.wake_at;
  for (const BlockKey& key : Chain("b", 10)) {
    node.Store(key);
    node.Plan();
    ASSERT_EQ(node.reserved.size(), 1);
    node.EndStore(0, true);
  }
  EXPECT_TRUE(node.core.disks_settled());

  node.Settle();
  node.Save(Chain("c", 3));
  EXPECT_EQ(node.disks[0].size(), 5);
}

TEST(NvmeQueueTest, ADiskThatRefusedAWriteIsTriedAgainLater) {
  ModelledNode node(ModelLimits(4, 1, 100));
  node.Settle();
  node.Store(Chain("a", 1)[0]);
  node.Plan();
  node.EndStore(0, true);
  node.Plan();
  node.Finish(0, CacheFault::kReadOnly);
  node.Save(Chain("a", 2));
  EXPECT_EQ(node.disks[0].size(), 0);
  node.now += node.limits.retry_after;
  node.Save(Chain("a", 2));
  EXPECT_EQ(node.disks[0].size(), 2);
}

}  // namespace
}  // namespace rekindle
