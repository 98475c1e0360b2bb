#include "agent/cache/tiers/nvme_saver.h"

#include <gtest/gtest.h>

#include "tests/agent/cache/modelled_node.h"

namespace rekindle {
namespace {

// On a busy machine, saving may begin before the cache has heard that the last request has ended.
TEST(NvmeSaverTest, AStopSavesDeclinedBlocksHoweverLateTheirRequestEnds) {
  for (const bool host_tier : {false, true}) {
    CacheLimits limits = ModelLimits(host_tier ? 2 : 16, 1, 24);
    limits.host_tier = host_tier;
    limits.eviction = EvictionMode::kAdaptive;
    ModelledNode node(limits);
    for (int i = 0; i < 150; ++i) node.Save(Chain(std::to_string(i), 3));
    const std::vector chains = {Chain("earlier", 3), Chain("last", 3)};
    node.Compute(chains[0], /*to_disk=*/false);
    node.Settle();
    node.EndRequest(chains[0]);

    node.Compute(chains[1], /*to_disk=*/false);
    node.core.BeginSaving(node.now);
    node.Plan();
    node.EndRequest(chains[1]);
    node.Settle();
    node.core.BeginSaving(node.now);
    node.Settle();
    for (const auto& chain : chains) EXPECT_EQ(node.OnDisk(chain), 3) << host_tier;
  }
}

TEST(NvmeSaverTest, AStopGivesASlowDiskTheMostRecentChainsWhole) {
  for (const bool host_tier : {false, true}) {
    CacheLimits limits = ModelLimits(8, 1, 50);
    limits.host_tier = host_tier;
    ModelledNode node(limits);
    for (const char* name : {"old", "middle", "new"}) {
      node.Compute(Chain(name, 20), /*to_disk=*/false);
      node.Settle();
      node.EndRequest(Chain(name, 20));
    }
    node.core.BeginSaving(node.now);
    for (node.Plan(); !node.core.disks_settled(); node.Plan()) {
      if (!node.reserved.empty()) {
        node.EndStore(0, true);
        continue;
      }
      node.now += absl::Milliseconds(600);
      for (size_t jobs = node.jobs.size(); jobs > 0; --jobs) node.Finish(0);
    }
    EXPECT_GT(node.now - kModelStart, 2 * limits.deadline);
    EXPECT_EQ(node.OnDisk(Chain("new", 20)), 20);
    EXPECT_EQ(node.OnDisk(Chain("middle", 20)), 20);
    EXPECT_EQ(node.OnDisk(Chain("old", 10)), 10);
  }
}

TEST(NvmeSaverTest, AStopMakesNoBlockYounger) {
  CacheLimits limits = ModelLimits(8, 1, 50);
  limits.host_tier = false;
  limits.max_age = absl::Hours(1);
  ModelledNode node(limits);
  for (const char* name : {"expired", "aging"}) {
    node.Compute(Chain(name, 3), /*to_disk=*/false);
    node.Settle();
    node.EndRequest(Chain(name, 3));
    node.now += absl::Minutes(40);
  }
  node.core.BeginSaving(node.now);
  node.Settle();
  EXPECT_EQ(node.OnDisk(Chain("expired", 3)), 0);
  EXPECT_EQ(node.OnDisk(Chain("aging", 3)), 3);
  node.now += absl::Minutes(21);
  node.Settle();
  EXPECT_TRUE(node.disks[0].empty());
}

}  // namespace
}  // namespace rekindle
