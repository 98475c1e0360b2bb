#include "engine/kv/sequence_kv.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace rekindle {
namespace {

class SequenceKvTest : public testing::Test {
 protected:
  static constexpr int kTokensInBlock = 4;

  // Returns the KV of the prompt 0, 1, 2..., with its pages open.
  SequenceKv Open(int tokens, std::vector<Tier> stored = {}, int blocks_to_compute = 0) {
    std::vector<Token> prompt(tokens);
    std::iota(prompt.begin(), prompt.end(), 0);
    SequenceKv kv({pool_, CacheShape(), kTokensInBlock, {}}, totals_);
    kv.prefix().Extend("tenant", "", prompt);
    kv.prefix().OnLookup({std::move(stored)});
    kv.OpenPages(blocks_to_compute);
    usage_ = {};
    usage_.prompt_tokens = tokens;
    return kv;
  }

  // Computes all that can be computed now, and returns the number of blocks to store.
  int Compute(SequenceKv& kv) {
    const int begin = kv.planned();
    Slice slice;
    kv.PlanTokens(kv.ComputableTokens(1000, /*may_sample=*/true), usage_, slice);
    int stored = 0;
    kv.Commit(begin, kv.planned(), [&](const BlockKey&, const BlockPin&, bool) { ++stored; });
    return stored;
  }

  BlockPool pool_{8};
  CheckpointTotals totals_;
  Usage usage_;
};

TEST_F(SequenceKvTest, ComputesOnlyAsFarAsItHasBlocks) {
  SequenceKv kv = Open(10);
  ASSERT_EQ(kv.missing_blocks(), 3);
  kv.AllocateBlocks(2);
  EXPECT_EQ(Compute(kv), 2);
  EXPECT_EQ(kv.planned(), 8);
  EXPECT_FALSE(kv.decoding());
  kv.AllocateBlocks(1);
  EXPECT_EQ(Compute(kv), 0);
  EXPECT_TRUE(kv.decoding());
  kv.ReleasePages();
  EXPECT_EQ(pool_.available(), 8);
  EXPECT_EQ(kv.prefix().FindDemand().held_blocks[Tier::kDevice], 2);
}

TEST_F(SequenceKvTest, ComputesTheFrontAndAMissAndLoadsTheRest) {
  SequenceKv kv = Open(13, {Tier::kNvme, Tier::kNvme, Tier::kHost}, /*blocks_to_compute=*/1);
  EXPECT_FALSE(kv.NextLoadTier()) << "no page has a block yet";
  kv.AllocateBlocks(4);
  ASSERT_EQ(kv.NextLoadTier(), Tier::kNvme);
  SequenceKv::PageLoad hit = kv.BeginLoad(1);
  ASSERT_EQ(kv.NextLoadTier(), Tier::kHost);
  SequenceKv::PageLoad miss = kv.BeginLoad(2);
  Compute(kv);
  EXPECT_EQ(kv.planned(), 4);

  EXPECT_TRUE(kv.EndLoad(1, hit, Tier::kNvme));
  EXPECT_TRUE(kv.EndLoad(2, miss, std::nullopt));
  kv.SkipCachedTokens(usage_);
  Compute(kv);
  EXPECT_EQ(usage_.cached_tokens[Tier::kNvme], 4);
  EXPECT_EQ(usage_.computed_tokens, 9);
}

TEST_F(SequenceKvTest, ALoadFromBeforeAPreemptionKeepsItsBlockAndFillsNoNewPage) {
  SequenceKv kv = Open(5, {Tier::kNvme});
  kv.AllocateBlocks(2);
  ASSERT_TRUE(kv.NextLoadTier());
  SequenceKv::PageLoad load = kv.BeginLoad(1);
  kv.ReleasePages();
  EXPECT_EQ(pool_.available(), 7);
  kv.OpenPages(0);
  EXPECT_FALSE(kv.EndLoad(1, load, Tier::kNvme));
  EXPECT_EQ(kv.loads_left(), 1);
}

TEST_F(SequenceKvTest, AWindowThatSequencesShareCountsOnceInTheirShares) {
  const std::vector<Token> prompt(2 * kTokensInBlock + 1, 7);
  std::vector<SequenceKv> sequences;
  for (int i = 0; i < 3; ++i) {
    const CacheShape shape = {.full_pages = 0, .window_pages = 1, .window_tokens = 100};
    SequenceKv& kv =
        sequences.emplace_back(CachedPrefix(pool_, shape, kTokensInBlock, {}), totals_);
    kv.prefix().Extend("tenant", "", prompt);
    kv.OpenPages(0);
    kv.AllocateBlocks(kv.missing_blocks());
    if (i == 2) break;  // This one has yet to resume.
    kv.SkipCachedTokens(usage_);
    Compute(kv);
  }
  double blocks = 0;
  for (const SequenceKv& kv : sequences) kv.AddBlockShareTo(blocks);
  EXPECT_EQ(pool_.available(), 3);
  EXPECT_DOUBLE_EQ(blocks, 5);
}

}  // namespace
}  // namespace rekindle
