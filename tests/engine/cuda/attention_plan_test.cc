#include "engine/cuda/module/attention_plan.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace rekindle::cuda {
namespace {

KvGroup Heads(int heads, int kv_heads, int head_size = 128, int window_tokens = 0) {
  return {
      .heads = heads, .kv_heads = kv_heads, .head_size = head_size, .window_tokens = window_tokens};
}

TEST(AttentionPlanner, FillsAnH100WithOneLongConversation) {
  const AttentionPlanner planner(Heads(32, 8), 132, 90);
  const AttentionSlice decode[] = {{.position = 30000, .tokens = 1}};
  EXPECT_GE(8 * planner.Plan(decode).decode.size(), 132 * DecodeKernel(128, false).resident_blocks);
  const AttentionSlice question[] = {{.position = 30000, .tokens = 20}};
  EXPECT_EQ(planner.Plan(question).prefill.size(), 132 / 8);
  // Uncut, this slice's 17 tiles would take one full wave and a sixteenth of another.
  const AttentionSlice slice[] = {{.position = 30000, .tokens = 544}};
  EXPECT_EQ(planner.Plan(slice).prefill.size(), 3 * 17);
  const AttentionSlice prompt[] = {{.tokens = 2048}};
  EXPECT_TRUE(planner.Plan(prompt).merges.empty());
}

TEST(AttentionPlanner, CutsAWindowAsFinelyHoweverLongTheContextIs) {
  const AttentionPlanner planner(Heads(16, 8, 256, 1024), 132, 90);
  const AttentionSlice decode[] = {{.position = 64 * 1000 - 1, .tokens = 1}};
  const AttentionPlan plan = planner.Plan(decode);
  ASSERT_EQ(plan.decode.size(), 8);
  for (int i = 0; i < 8; ++i) {
    EXPECT_EQ(plan.decode[i].first_block, 1000 - 16 + 2 * i);
    EXPECT_EQ(plan.decode[i].end_block, 1000 - 14 + 2 * i);
  }
}

TEST(AttentionPlanner, GivesAShortWindowsGraphNeitherSpareWorkNorMerges) {
  const AttentionPlanner planner(Heads(64, 8, 64, 128), 132, 90);
  EXPECT_EQ(planner.MaxDecodeWork(24), 24);
  EXPECT_EQ(planner.MaxDecodeMerges(24), 0);
}

TEST(AttentionPlanner, CoversEveryRowsKeysOnceWithinItsBounds) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 300; ++trial) {
    const int group = up_to(20);
    const int kv_heads = up_to(8);
    const int window = trial % 5 < 2 ? 0 : up_to(1 << up_to(13));
    const AttentionPlanner planner(Heads(group * kv_heads, kv_heads, 32 << up_to(4), window),
                                   up_to(150), 88 + up_to(2));
    const bool only_decodes = trial % 2 == 0;
    std::vector<AttentionSlice> slices(up_to(trial % 3 == 0 ? 100 : 4));
    int tokens = 0;
    int query_rows = 0;
    for (AttentionSlice& slice : slices) {
      slice = {tokens, up_to(1 << up_to(17)) - 1, only_decodes ? 1 : up_to(1 << up_to(7)), 0};
      tokens += slice.tokens;
    }
    const AttentionPlan plan = planner.Plan(slices);
    const auto count = static_cast<int>(slices.size());
    EXPECT_LE(plan.decode.size(), planner.MaxDecodeWork(count));
    EXPECT_LE(plan.prefill.size(), planner.MaxPrefillWork(count, tokens));
    EXPECT_LE(plan.partial_rows, planner.MaxPartialRows());
    EXPECT_TRUE(!only_decodes || std::ssize(plan.merges) <= planner.MaxDecodeMerges(count));

    std::map<std::pair<int, int>, int> blocks_left;
    for (const auto* list : {&plan.decode, &plan.prefill}) {
      for (const AttentionWork& work : *list) {
        const int last_position = work.position + (work.first_row + work.rows - 1) / group;
        const int first_position = work.position + work.first_row / group;
        const int first_block =
            window == 0 ? 0 : CacheShape{.window_tokens = window}.FirstWindowBlock(first_position);
        EXPECT_GE(work.first_block, first_block);
        const auto [tile, is_new] = blocks_left.insert(
            {{work.first_token, work.first_row}, BlocksFor(last_position + 1) - first_block});
        tile->second -= work.end_block - work.first_block;
        query_rows += is_new ? work.rows : 0;
      }
    }
    EXPECT_EQ(query_rows, tokens * group);
    for (const auto& [tile, left] : blocks_left) EXPECT_EQ(left, 0);
  }
}

}  // namespace
}  // namespace rekindle::cuda
