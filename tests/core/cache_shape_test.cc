#include "core/cache_shape.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <vector>

namespace rekindle {
namespace {

using enum CacheGroup;

constexpr CacheShape kOnlyWindow = {.full_pages = 0, .window_pages = 1, .window_tokens = 128};
constexpr CacheShape kAllGroups = {.window_pages = 2, .window_tokens = 100, .state_pages = 3};

std::vector<BlockKey> ChainOf(int blocks) {
  std::vector<Token> tokens(size_t{kBlockTokens} * blocks);
  std::iota(tokens.begin(), tokens.end(), 0);
  std::vector<BlockKey> keys;
  ExtendBlockKeys("tenant", "", tokens, keys);
  return keys;
}

// Stored caches depend on these keys.
TEST(PageKeyTest, KeepsItsValues) {
  EXPECT_EQ(PageKey(kAllGroups, {kFull, 0}, {}, 0), BlockKey());
  EXPECT_EQ(PageKey(kAllGroups, {kWindow, 0}, {}, 1).Hex(), "43df53fb51e614e43c7aced19d9b3489");
  EXPECT_EQ(PageKey(kAllGroups, {kState, 0}, {}, 2).Hex(), "f02814e3ed5e531edabe743efc30f0d7");
}

TEST(PageKeyTest, OnlyTheFirstWindowIsSharedWithOtherWindows) {
  const std::vector<BlockKey> keys = ChainOf(3);
  CacheShape wider = kOnlyWindow;
  ++wider.window_tokens;
  EXPECT_EQ(PageKey(kOnlyWindow, {kWindow, 1}, keys[1], 0), keys[1]);
  const BlockKey beyond = PageKey(kOnlyWindow, {kWindow, 2}, keys[2], 0);
  EXPECT_NE(beyond, keys[2]);
  EXPECT_NE(beyond, PageKey(wider, {kWindow, 2}, keys[2], 0));
}

TEST(CheckpointTest, HasTheBlocksThatTheNextTokenReads) {
  const auto blocks = [](int window) {
    return CheckpointAt({.window_pages = 1, .window_tokens = window}, 5).size();
  };
  EXPECT_THAT((std::vector{blocks(1), blocks(2), blocks(65), blocks(66), blocks(9999)}),
              testing::ElementsAre(0, 1, 1, 2, 5));
  EXPECT_THAT(CheckpointAt(kAllGroups, 0), testing::IsEmpty());
}

TEST(ResumePointTest, IsTheLatestWholeCheckpointAndAsksAboutEachBlockOnce) {
  std::mt19937 random(1);
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  for (int round = 0; round < 5000; ++round) {
    const CacheShape shape = {
        .window_pages = below(2), .window_tokens = 1 + below(300), .state_pages = below(2)};
    const int most = below(16);
    std::set<GroupBlock> held;
    for (int block = 0; block < 16; ++block) {
      if (below(5) > 0) held.insert({kWindow, block});
      if (below(3) == 0) held.insert({kState, block});
    }
    const auto holds = [&](GroupBlock part) { return held.contains(part); };
    int wanted = most;
    while (!std::ranges::all_of(CheckpointAt(shape, wanted), holds)) --wanted;
    std::set<GroupBlock> asked;
    const auto holds_once = [&](GroupBlock part) {
      EXPECT_TRUE(asked.insert(part).second);
      return holds(part);
    };
    ASSERT_EQ(ResumePoint(shape, most, holds_once), wanted) << round;
  }
}

TEST(ChainPagesTest, ListsEachPageOnceAndEachCheckpointAfterItsBlocks) {
  const std::vector<ChainPage> pages = ChainPages(kAllGroups, ChainOf(5), std::vector{3, 4});
  std::set<BlockKey> keys;
  std::string order;
  for (const ChainPage& page : pages) {
    keys.insert(page.key);
    order += "FWS"[static_cast<int>(page.of.group)] + std::to_string(page.of.block);
  }
  EXPECT_EQ(order, "F0F1F2W1W1W2W2S2S2S2F3W3W3S3S3S3F4");
  EXPECT_EQ(keys.size(), pages.size());
}

TEST(PagesInUseTest, StopsGrowingWithTheWindow) {
  EXPECT_EQ(PagesInUse({}, 65), 2);
  EXPECT_EQ(PagesInUse(kOnlyWindow, 65), 2);
  EXPECT_EQ(PagesInUse(kOnlyWindow, 100000), 3);
  EXPECT_EQ(PagesInUse(kAllGroups, 640), 10 + 3 * 2 + 3);
}

}  // namespace
}  // namespace rekindle
