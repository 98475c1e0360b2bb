#include <gtest/gtest.h>

#include <algorithm>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {
namespace {

TEST_P(Pipelined, AWhollyCachedPromptComputesOneTokenInACopy) {
  Rig rig(Options(3));
  ExpectAnswered(rig.Run(Request(Tokens(2 * kBlock, 1), 5)), 5);
  rig.steps_planned.clear();
  const Stream& again = rig.Run(Request(Tokens(2 * kBlock, 1), 5));
  ExpectAnswered(again, 5);
  EXPECT_EQ(CachedTokens(again), 2 * kBlock - 1);
  const Step& first = rig.steps_planned.at(0);
  ASSERT_EQ(first.copies.size(), 1);
  EXPECT_EQ(first.slices.at(0).tokens.size(), 1);
  EXPECT_EQ(first.slices.at(0).blocks.back(), first.copies[0].to);
}

TEST_P(Pipelined, AnyStepBudgetGivesTheSameAnswer) {
  for (const int budget : {1, kBlock - 1, kBlock, kBlock + 1, 4096}) {
    SchedulerOptions options = Options(20);
    options.max_step_tokens = budget;
    Rig rig(options);
    for (const uint32_t seed : {1, 2, 3}) rig.Add(Request(Tokens(3 * kBlock + 7, seed), 70));
    rig.Drain();
    for (const auto& [id, stream] : rig.streams) ExpectAnswered(stream, 70);
    for (const Step& step : rig.steps_planned) {
      size_t tokens = 0;
      for (const Slice& slice : step.slices) tokens += slice.tokens.size();
      ASSERT_LE(tokens, budget);
    }
  }
}

TEST(StepBuilder, TheNextStepIsQueuedEarlyUnlessItsSampleSpecNeedsTheLastToken) {
  for (const bool penalised : {false, true}) {
    SchedulerOptions options = ToyOptions(4);
    options.pipeline_depth = 2;
    Rig rig(options);
    GenerateRequest request = Request(Tokens(10, 1), 5);
    request.sampling.frequency_penalty = penalised ? 1 : 0;
    rig.Add(request);
    EXPECT_EQ(rig.steps_planned.size(), penalised ? 1 : 2);
  }
}

TEST(StepBuilder, StepsBesideADecodeKeepToTheLatencyTarget) {
  SchedulerOptions options = ToyOptions(100);
  options.target_itl = absl::Milliseconds(100);
  Rig rig(options);
  rig.Add(Request(Tokens(10, 1), 200));
  rig.Add(Request(Tokens(2000, 2), 1));
  rig.Drain();
  size_t longest = 0;
  for (const Step& step : rig.steps_planned) {
    longest = std::max(longest, step.slices.back().tokens.size());
  }
  // The fixed 10 ms and the decode's 1 ms leave time for 89 tokens, which is cut to a multiple of
  // 16.
  EXPECT_EQ(longest, 80);
}

TEST(StepBuilder, TenantsTakeTurnsAtPrefill) {
  SchedulerOptions options = ToyOptions(100);
  options.max_step_tokens = kBlock;
  options.has_store = false;
  Rig rig(options);
  for (uint32_t seed = 1; seed <= 3; ++seed) rig.Add(TenantRequest("flood", 10 * kBlock, seed, -9));
  const RequestId other = rig.Add(TenantRequest("other", 3 * kBlock, 4));
  rig.Drain();
  EXPECT_EQ(rig.finish_order.front(), other);
}

}  // namespace
}  // namespace rekindle
