// Checks that a simulated node behaves in ways that only the agent's own code can account for.
#include "tools/simulate/simulated_cache.h"

#include <gtest/gtest.h>

#include <deque>

#include "tests/tools/simulate/small_deployment.h"

namespace rekindle {
namespace {

class SimulatedCacheTest : public testing::Test {
 protected:
  using Chain = std::vector<BlockKey>;

  SimulatedCacheTest() {
    deployment_.hardware.host_cache = 1'000'000'000;
    deployment_.hardware.nvme_cache = 0;
  }

  static Chain ChainOf(Token token, size_t blocks) {
    Chain keys;
    ExtendBlockKeys("", "", std::vector<Token>(blocks * kBlockTokens, token), keys);
    return keys;
  }

  // The node's device holds nothing, so a recall finds no block.
  SimulatedCache& AddNode() {
    return nodes_.emplace_back(context_, volume_, peers_, [](std::span<const BlockKey>) {});
  }

  void RunFor(double seconds) {
    bool is_over = false;
    context_.clock.After(SecondsToNanos(seconds), [&] { is_over = true; });
    while (!is_over) context_.clock.RunNext();
  }

  // Stores the blocks and ends their request, as an engine does.
  void Compute(SimulatedCache& node, const Chain& keys) {
    for (const BlockKey& key : keys) {
      node.Store(key, true, [&node](const SlotAnswer& answer) {
        if (answer.slot) node.EndStore(*answer.slot, true);
      });
    }
    RunFor(0.001);
    node.Touch({keys});
  }

  std::vector<Tier> Find(SimulatedCache& node, const Chain& keys,
                         std::optional<PeerPrefix> peer = std::nullopt) {
    std::vector<Tier> tiers;
    node.Lookup(keys, "", std::move(peer), [&](StoredPrefix prefix) { tiers = prefix.tiers; });
    RunFor(0.6);
    return tiers;
  }

  // Returns how many blocks came from the first node within 3 s.
  int Pull(SimulatedCache& node, const Chain& keys) {
    pulled_ = 0;
    for (const BlockKey& key : keys) {
      node.Load(key, {Tier::kPeer, SimulatedCache::UrlOf(0)}, [this, &node](const SlotAnswer& got) {
        if (!got.slot) return;
        if (got.source == Tier::kPeer) ++pulled_;
        node.EndLoad(*got.slot);
      });
    }
    RunFor(3);
    return pulled_;
  }

  // Returns how many of the chain's blocks the volume has, and checks that they are its first ones.
  int64_t OnVolume(const Chain& keys) {
    const auto is_there = [&](const BlockKey& key) {
      return volume_.Find(key, context_.clock.now()) != nullptr;
    };
    EXPECT_TRUE(std::ranges::is_partitioned(keys, is_there));
    return std::ranges::count_if(keys, is_there);
  }

  SimulatedDeployment deployment_ = SmallDeployment();
  SimulationContext context_{deployment_, 1};
  SimulatedVolume volume_;
  std::vector<SimulatedCache*> peers_;
  std::deque<SimulatedCache> nodes_;
  int pulled_ = 0;
};

TEST_F(SimulatedCacheTest, TheLeasesHolderEvictsTheOldestChainFromItsEnd) {
  // This is room for 100 files with their headers.
  deployment_.hardware.shared_cache = 100'800'000;
  SimulatedCache& first = AddNode();
  SimulatedCache& second = AddNode();
  for (int token = 0; token < 3; ++token) {
    Compute(token % 2 == 0 ? first : second, ChainOf(token, 40));
    RunFor(20);
  }
  EXPECT_EQ(OnVolume(ChainOf(0, 40)), 20);
  EXPECT_EQ(OnVolume(ChainOf(1, 40)), 40);
  EXPECT_EQ(OnVolume(ChainOf(2, 40)), 40);
  EXPECT_EQ(Find(second, ChainOf(0, 40)), std::vector(20, Tier::kShared));
  const GcLease lease = GcLease::Decode(volume_.notes.at("lease")).value();
  EXPECT_EQ(lease.usage.used_bytes, 100 * first.core().limits().file_bytes);
  EXPECT_GE(lease.turnover, absl::Seconds(40));
}

TEST_F(SimulatedCacheTest, AWriterStopsAtItsAllowanceUntilADeadHoldersLeaseRunsOut) {
  deployment_.hardware.shared_cache = 100'000'000;
  volume_.notes["lease"] = GcLease{"dead", 1, {}}.Encode();
  const Chain keys = ChainOf(0, 12);
  Compute(AddNode(), keys);
  RunFor(2.5);
  EXPECT_EQ(OnVolume(keys), 4);
  RunFor(5);
  EXPECT_EQ(OnVolume(keys), 12);
}

TEST_F(SimulatedCacheTest, PulledBlocksAreKeptAndTheLinksRateIsMeasured) {
  deployment_.hardware.network_rate = 100'000'000;
  const Chain keys = ChainOf(0, 30);
  Compute(AddNode(), keys);
  SimulatedCache& puller = AddNode();
  EXPECT_EQ(puller.links()[Tier::kPeer].bytes_per_s, Link().bytes_per_s);
  EXPECT_EQ(Pull(puller, keys), 30);
  EXPECT_NEAR(puller.links()[Tier::kPeer].bytes_per_s, 1e8, 1e6);
  EXPECT_EQ(Find(puller, keys), std::vector(30, Tier::kHost));
}

TEST_F(SimulatedCacheTest, APeerThatMissesItsDeadlineIsLeftAloneForAWhile) {
  deployment_.hardware.network_rate = 400'000;  // A block takes 2.5 s, and may take 2 s.
  const Chain keys = ChainOf(0, 1);
  const PeerPrefix peer = {SimulatedCache::UrlOf(0), 1};
  Compute(AddNode(), keys);
  SimulatedCache& puller = AddNode();
  EXPECT_EQ(Pull(puller, keys), 0);
  EXPECT_TRUE(Find(puller, keys, peer).empty());
  RunFor(5);
  EXPECT_EQ(Find(puller, keys, peer), std::vector{Tier::kPeer});
}

}  // namespace
}  // namespace rekindle
