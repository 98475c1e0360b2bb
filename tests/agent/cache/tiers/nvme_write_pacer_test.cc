#include "agent/cache/tiers/nvme_write_pacer.h"

#include <gtest/gtest.h>

#include "tests/agent/cache/modelled_node.h"

namespace rekindle {
namespace {

TEST(NvmeWritePacerTest, StoresThatWaitForASlowDiskLeaveLoadsHalfOfTheSlots) {
  CacheLimits limits = ModelLimits(16, 1, 1000);
  limits.host_tier = false;
  ModelledNode node(limits);
  const std::vector<BlockKey> keys = Chain("a", 400);
  node.disks[0] = {keys.begin(), keys.end()};
  node.Settle();
  for (const BlockKey& key : Chain("b", 400)) node.Store(key);
  node.FillStores();
  ASSERT_EQ(node.Running(DiskJob::Kind::kWrite), 2);

  // The two writes stay under way while all 400 blocks are loaded.
  for (const BlockKey& key : keys) node.Load(key);
  for (node.Plan(); node.Running(DiskJob::Kind::kRead) > 0; node.Plan()) {
    EXPECT_EQ(node.Running(DiskJob::Kind::kRead), std::min(6, 400 - node.hits));
    node.Finish(std::ranges::find(node.jobs, DiskJob::Kind::kRead, &DiskJob::kind) -
                node.jobs.begin());
    node.Plan();
    node.EndLoad(0);
  }
  EXPECT_EQ(node.hits, 400);
  node.Settle();
  EXPECT_EQ(node.disks[0].size(), 800);
}

TEST(NvmeWritePacerTest, TheHostTierGoesOnWithoutADiskThatIsBehindAndWritesWhatIsLeftLater) {
  ModelledNode node(ModelLimits(16, 1, 1000));
  node.Settle();
  for (const BlockKey& key : Chain("a", 40)) node.Store(key);
  node.FillStores();
  EXPECT_EQ(node.calls.size(), 32);

  EXPECT_EQ(node.wake_at, node.now + node.limits.max_write_wait);
  node.now = node.wake_at;
  node.FillStores();
  EXPECT_TRUE(node.calls.empty());
  node.Settle();
  EXPECT_EQ(node.disks[0].size(), 16);
  EXPECT_EQ(node.disks[0], node.reported[Tier::kHost]);
}

TEST(NvmeWritePacerTest, ADiskAtAThirdOfThePaceGetsLongRunsOfBlocks) {
  for (const bool host_tier : {false, true}) {
    CacheLimits limits = ModelLimits(host_tier ? 400 : 16, 1, 10000);
    limits.host_tier = host_tier;
    ModelledNode node(limits);
    node.Settle();
    const std::vector<BlockKey> keys = Chain("a", 3000);
    for (size_t i = 0; i < keys.size(); ++i) {
      node.now += absl::Milliseconds(20);
      node.Store(keys[i]);
      if (i % 3 == 0 && !node.jobs.empty()) node.Finish(0);
      node.FillStores();
    }
    int gaps = 0;
    for (size_t i = 1; i < keys.size(); ++i) {
      gaps += node.disks[0].contains(keys[i - 1]) && !node.disks[0].contains(keys[i]);
    }
    EXPECT_GT(node.disks[0].size(), 900);
    EXPECT_LT(gaps, 20) << host_tier;
  }
}

TEST(NvmeWritePacerTest, AFullDiskTakesOnlyWhatIsLikelyToComeBackUntilAStop) {
  CacheLimits limits = ModelLimits(16, 1, 60);
  limits.eviction = EvictionMode::kAdaptive;
  ModelledNode node(limits);
  node.Settle();
  const auto serve = [&](const std::string& tenant, int name, int blocks) {
    node.now += absl::Seconds(1);
    const std::vector<BlockKey> keys = Chain(tenant + std::to_string(name), blocks);
    node.Lookup(keys, tenant);
    node.Settle();
    for (int i = 0; i < blocks; ++i) node.Store(keys[i], i < node.last_prefix.disk_blocks);
    node.Settle();
    node.core.Touch({keys, blocks, tenant}, node.now);
    node.Settle();
    return node.disks[0].contains(keys.back());
  };
  EXPECT_TRUE(serve("batch", -1, 2)) << "while there is room, all is written";
  int written = 0;
  for (int round = 0; round < 400; ++round) {
    const bool chat_is_written = serve("chat", round % 25, 2);
    written += serve("batch", round, 2) && round >= 350 ? 1 : 0;
    EXPECT_TRUE(chat_is_written);
  }
  EXPECT_LT(written, 10);

  while (serve("batch", 1000 + written, 2)) ASSERT_LT(++written, 100);
  EXPECT_EQ(node.reported[Tier::kHost].count(Chain("batch" + std::to_string(1000 + written), 2)[1]),
            1);
  node.core.BeginSaving(node.now);
  node.Settle();
  EXPECT_EQ(node.OnDisk(Chain("batch" + std::to_string(1000 + written), 2)), 2);
}

}  // namespace
}  // namespace rekindle
