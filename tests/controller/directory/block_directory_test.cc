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

  bool Holds(EngineAddress address, Tier tier, const BlockKey& key) {
    return KeysOf(address, tier).contains(key.Short());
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

class BlockDirectoryOfShape : public testing::TestWithParam<CacheShape> {};

TEST_P(BlockDirectoryOfShape, FindsTheResumePointThatItsDefinitionGives) {
  const CacheShape shape = GetParam();
  const std::vector<BlockKey> keys = Chain(0, 140);
  std::mt19937 random(1);
  const auto below = [&](size_t limit) { return static_cast<int>(random() % limit); };
  BlockDirectory directory;
  TrivialDirectory trivial;
  std::set<int> points;
  for (int step = 0; step < 1500; ++step) {
    // An engine gains a chain with one checkpoint, or loses a few pages of one.
    const EngineAddress address{below(3), below(kEngines)};
    const int end = 1 + below(keys.size());
    std::vector<BlockKey> pages;
    for (const ChainPage& page : ChainPages(shape, std::span(keys).first(end), std::array{end})) {
      pages.push_back(page.key);
    }
    const bool gains = below(3) == 0;
    if (!gains) pages.erase(pages.begin(), pages.end() - 1 - below(std::min(4UL, pages.size())));
    const AgentReport report = Changing(pages, kTiers[below(3)], gains, address.engine);
    directory.Apply(address.agent, report);
    trivial.Apply(address.agent, report);
    if (below(30) == 0) {
      directory.Forget(address.agent);
      trivial.Forget(address.agent);
    }

    const auto tier_of = [&](GroupBlock part, Tier nearest) {
      for (const Tier tier : {Tier::kDevice, Tier::kHost, Tier::kNvme}) {
        bool whole = tier >= nearest;
        for (int page = 0; page < shape.pages(part.group); ++page) {
          whole &= trivial.Holds(address, tier, PageKey(shape, part, keys[part.block], page));
        }
        if (whole) return tier;
      }
      return Tier::kPeer;
    };
    const int blocks = below(2) == 0 ? 140 : below(140);
    const auto point_in = [&](Tier nearest, Tier farthest) {
      const auto holds = [&](GroupBlock part) { return tier_of(part, nearest) <= farthest; };
      int run = 0;
      while (run < blocks && holds({CacheGroup::kFull, run})) ++run;
      return ResumePoint(shape, run, holds);
    };
    const BlockDirectory::Match match = directory.Find(std::span(keys).first(blocks), shape);
    const int point = point_in(Tier::kDevice, Tier::kNvme);
    points.insert(point);
    ASSERT_EQ(match.ResumePoint(address, Tier::kNvme), point);
    ASSERT_EQ(match.ResumePoint(address, Tier::kHost), point_in(Tier::kDevice, Tier::kHost));
    ASSERT_EQ(match.StoredBy(address.agent).point, point_in(Tier::kHost, Tier::kNvme));
    PerTier<int> checkpoint;
    for (const GroupBlock part : CheckpointAt(shape, point)) {
      checkpoint[tier_of(part, Tier::kDevice)] += shape.pages(part.group);
    }
    ASSERT_EQ(match.CheckpointPages(address, point, Tier::kPeer).values, checkpoint.values);
    ASSERT_EQ(match.HeldBlocks(address, point).values,
              trivial.Run(address, std::span(keys).first(point * shape.full_pages), Tier::kDevice)
                  .values);
  }
  EXPECT_GT(points.size(), 100);
}

INSTANTIATE_TEST_SUITE_P(, BlockDirectoryOfShape,
                         testing::Values(CacheShape{1, 0, 0, 3}, CacheShape{1, 2, 200, 0},
                                         CacheShape{0, 1, 4500, 0}, CacheShape{1, 1, 128, 2},
                                         CacheShape{1, 1, 1, 0}));

}  // namespace
}  // namespace rekindle
