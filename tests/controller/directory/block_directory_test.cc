#include "controller/directory/block_directory.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

namespace rekindle {
namespace {

constexpr int kAgents = 20;
constexpr int kEngines = 2;

BlockKey KeyOf(uint64_t number) {
  BlockKey key;
  const uint64_t bits = std::mt19937_64::initialization_multiplier * (number * number + number + 1);
  std::memcpy(key.bytes.data(), &bits, sizeof bits);
  return key;
}

std::vector<BlockKey> Chain(int first, int blocks) {
  std::vector<BlockKey> keys(blocks);
  for (int i = 0; i < blocks; ++i) keys[i] = KeyOf(first + i);
  return keys;
}

AgentReport Changing(std::span<const BlockKey> keys, Tier tier, bool held, int engine = 0) {
  AgentReport report{EngineReport{engine, {}}, {}, {}};
  for (const BlockKey& key : keys) report.changes.push_back({key, tier, held});
  return report;
}

class TrivialDirectory {
 public:
  void Apply(int agent, const AgentReport& report) {
    for (const BlockChange& change : report.changes) {
      std::set<uint64_t>& keys = KeysOf({agent, report.engine->index}, change.tier);
      if (change.held) {
        keys.insert(change.key.Short());
      } else {
        keys.erase(change.key.Short());
      }
    }
  }
  void Forget(int agent) { agents_[agent] = {}; }

  PerTier<int> Run(EngineAddress address, std::span<const BlockKey> keys, Tier nearest) {
    PerTier<int> blocks;
    for (const BlockKey& key : keys) {
      const auto* const tier = std::ranges::find_if(kTiers, [&](Tier in) {
        return in >= nearest && KeysOf(address, in).contains(key.Short());
      });
      if (tier == kTiers.end()) break;
      ++blocks[*tier];
    }
    return blocks;
  }

  int HeldByAny(std::span<const int> agents, std::span<const BlockKey> keys) {
    const auto held = [&](const BlockKey& key) {
      return std::ranges::any_of(agents, [&](int agent) {
        return std::ranges::any_of(agents_[agent],
                                   [&](const auto& set) { return set.contains(key.Short()); });
      });
    };
    return static_cast<int>(std::ranges::find_if_not(keys, held) - keys.begin());
  }

  int64_t entries() const {
    int64_t total = 0;
    for (const auto& sets : agents_) {
      for (const auto& set : sets) total += std::ssize(set);
    }
    return total;
  }

 private:
  std::set<uint64_t>& KeysOf(EngineAddress address, Tier tier) {
    const int below = kEngines - 1 + static_cast<int>(tier);
    return agents_[address.agent][tier == Tier::kDevice ? address.engine : below];
  }

  std::array<std::array<std::set<uint64_t>, kEngines + kTiers.size()>, kAgents> agents_;
};

// Phases of mostly gains and mostly losses take each key from no holder to dozens, and back.
TEST(BlockDirectory, AgreesWithATrivialOneUnderRandomReports) {
  const std::array chains = {Chain(0, 128), Chain(1000, 150), Chain(2000, 5)};
  std::mt19937 random(1);
  const auto below = [&](size_t limit) { return static_cast<int>(random() % limit); };
  BlockDirectory directory;
  TrivialDirectory trivial;
  int whole_runs = 0;
  for (int step = 0; step < 8000; ++step) {
    const std::vector<BlockKey>& keys = chains[below(chains.size())];
    const int agent = below(kAgents);
    if (below(100) == 0) {
      directory.Forget(agent);
      trivial.Forget(agent);
    }
    const auto edge = [&] { return below(2) == 0 ? 0 : below(keys.size()); };
    const std::span<const BlockKey> tail = std::span(keys).subspan(edge());
    const AgentReport report =
        Changing(tail.first(tail.size() - edge() % tail.size()), kTiers[below(3)],
                 (below(20) == 0) == (step / 1000 % 2 == 1), below(kEngines));
    directory.Apply(agent, report);
    trivial.Apply(agent, report);

    const EngineAddress address{below(kAgents), below(kEngines)};
    const BlockDirectory::Match match = directory.Find(keys);
    ASSERT_EQ(match.HeldBlocks(address).values, trivial.Run(address, keys, Tier::kDevice).values);
    const PerTier<int> stored = trivial.Run({agent, 0}, keys, Tier::kHost);
    ASSERT_EQ(match.StoredBy(agent).point, stored[Tier::kHost] + stored[Tier::kNvme]);
    ASSERT_EQ(match.StoredBy(agent).nvme_blocks, stored[Tier::kNvme]);
    const std::array agents = {agent, address.agent};
    ASSERT_EQ(match.StoredByAny(agents), trivial.HeldByAny(agents, keys));
    whole_runs += match.StoredByAny(agents) == std::ssize(keys) ? 1 : 0;
  }
  EXPECT_GT(whole_runs, 1000);
  for (int i = 0; i < 1024; ++i) directory.Apply(0, {});
  EXPECT_EQ(directory.entries(), trivial.entries());
}

TEST(BlockDirectory, StaysUnder32BytesAnEntryAsItGrowsShrinksAndForgets) {
  const std::vector<BlockKey> keys = Chain(0, 200'000);
  BlockDirectory directory;
  const auto expect_entries = [&](int64_t entries) {
    EXPECT_EQ(directory.entries(), entries);
    EXPECT_LT(directory.bytes(), 32 * entries);
  };
  for (int agent = 0; agent < 2; ++agent) {
    directory.Apply(agent, Changing(keys, Tier::kNvme, true));
  }
  expect_entries(400'000);
  for (int restart = 0; restart < 3; ++restart) {
    directory.Forget(0);
    directory.Apply(0, Changing(std::span(keys).first(30'000), Tier::kNvme, true));
  }
  expect_entries(230'000);
  directory.Apply(1, Changing(std::span(keys).subspan(20'000), Tier::kNvme, false));
  expect_entries(50'000);
  EXPECT_EQ(directory.Find(keys).StoredBy(0).nvme_blocks, 30'000);
  EXPECT_EQ(directory.Find(keys).StoredBy(1).nvme_blocks, 20'000);
}

TEST(BlockDirectory, MatchesReportsThatCarryHalfOfEachKey) {
  std::vector<BlockKey> keys = Chain(0, 10);
  BlockDirectory directory;
  directory.Apply(3, Changing(keys, Tier::kHost, true));
  for (BlockKey& key : keys) key.bytes.back() = 1;
  EXPECT_EQ(directory.Find(keys).HeldBlocks({3, 0})[Tier::kHost], 10);
}

}  // namespace
}  // namespace rekindle
