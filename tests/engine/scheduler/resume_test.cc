// Tests where a request of a model with a window or a state resumes.
#include <gmock/gmock.h>

#include "tests/engine/scheduler/grouped.h"

namespace rekindle {

template <typename... Shapes>
auto AtBothDepths(Shapes... shapes) {
  return testing::Combine(testing::Values(shapes...), testing::Values(1, 2));
}
INSTANTIATE_TEST_SUITE_P(Shapes, Grouped,
                         AtBothDepths(kToyWindowed, kToyRecurrent, kToyWindowOnly, kToyWithBoth));
INSTANTIATE_TEST_SUITE_P(Shapes, Checkpointed,
                         AtBothDepths(kToyWindowed, kToyRecurrent, kToyWithBoth));
INSTANTIATE_TEST_SUITE_P(Shapes, Recurrent, AtBothDepths(kToyRecurrent, kToyWithBoth));
INSTANTIATE_TEST_SUITE_P(Shapes, Windowed, AtBothDepths(kToyWindowed, kToyWindowOnly));

namespace {

TEST_P(Grouped, TheNextTurnHitsEveryWholeBlockOfThePromptAndTheAnswer) {
  for (const int prompt : {10, 5 * kBlock - 1, 5 * kBlock, 5 * kBlock + 1}) {
    for (const int answer : {1, 2, kBlock, kBlock + 1, kBlock + 2, 3 * kBlock + 9}) {
      for (const bool stops : {false, true}) {
        SCOPED_TRACE(testing::Message() << prompt << " + " << answer);
        Rig rig(Options());
        GenerateRequest request = Request(Tokens(prompt, 1), stops ? 1000 : answer);
        if (stops) request.sampling.stop_tokens = {Answer(request.prompt, answer).back()};
        const Stream& first = rig.Run(request);
        const int computed = prompt + static_cast<int>(first.tokens.size()) - 1;
        EXPECT_EQ(HitAfterRestart(Options(), rig.stored, NextTurn(first)),
                  computed / kBlock * kBlock);
        EXPECT_EQ(HitOf(rig, NextTurn(first)), computed / kBlock * kBlock);
        EXPECT_EQ(rig.streams[2].finished->usage.cached_tokens[Tier::kNvme], 0);
      }
    }
  }
}

TEST_P(Windowed, PromptsAroundTheWindowsLengthAreRightColdAndWarm) {
  for (const int change : {-1, 0, 1}) {
    Rig rig(Options());
    const int tokens = shape().window_tokens + change;
    EXPECT_EQ(HitOf(rig, Tokens(tokens, 1)), 0);
    EXPECT_EQ(HitOf(rig, Tokens(tokens, 1)), (tokens - 1) / kBlock * kBlock);
  }
}

TEST_P(Grouped, AWhollyCachedPromptResumesBeforeItsLastToken) {
  Rig rig(Options());
  HitOf(rig, Tokens(4 * kBlock, 1));
  EXPECT_EQ(HitAfterRestart(Options(), rig.stored, Tokens(4 * kBlock, 1)), 3 * kBlock);
  EXPECT_EQ(HitOf(rig, Tokens(4 * kBlock, 1)), 3 * kBlock);
  EXPECT_EQ(HitOf(rig, Tokens(4 * kBlock + 1, 1)), 4 * kBlock);
  for (const Step& step : rig.steps_planned) EXPECT_TRUE(step.copies.empty());
}

// Returns a store with the checkpoints of three turns, which end after 4, 8 and 12 blocks.
std::map<BlockKey, Rig::BlockKv> ThreeTurns(const SchedulerOptions& options) {
  Rig rig(options);
  for (const int blocks : {4, 8, 12}) HitOf(rig, Tokens(blocks * kBlock + 15, 1));
  return rig.stored;
}

TEST_P(Checkpointed, AHitWhoseCheckpointIsGoneFallsBackAndIsCounted) {
  const std::vector<Token> prompt = Tokens(14 * kBlock + 15, 1);
  Rig rig(Options());
  rig.stored = ThreeTurns(Options());
  ASSERT_EQ(rig.stored.erase(CheckpointKey(prompt, 12)), 1);
  EXPECT_EQ(HitOf(rig, prompt), 8 * kBlock);
  EXPECT_EQ(rig.scheduler.checkpoint_totals().absent, 1);
  EXPECT_EQ(rig.scheduler.checkpoint_totals().absent_tokens, 4 * kBlock);
  EXPECT_EQ(rig.scheduler.checkpoint_totals().failed, 0);
  EXPECT_TRUE(rig.stored.contains(CheckpointKey(prompt, 12))) << "it is made again";
}

TEST_P(Checkpointed, ACheckpointWhoseBlocksAreGoneIsNotUsed) {
  const std::vector<Token> prompt = Tokens(14 * kBlock, 1);
  auto stored = ThreeTurns(Options());
  stored.erase(KeysOf(prompt)[9]);
  EXPECT_EQ(HitAfterRestart(Options(), stored, prompt), 8 * kBlock);
  stored.erase(KeysOf(prompt)[0]);
  EXPECT_EQ(HitAfterRestart(Options(), stored, prompt), 0);
}

TEST_P(Checkpointed, ALoadThatMissesFallsBackToAnEarlierPoint) {
  const std::vector<Token> prompt = Tokens(14 * kBlock, 1);
  for (const BlockKey& lost : {CheckpointKey(prompt, 12), KeysOf(prompt)[9]}) {
    for (const bool only_latest : {false, true}) {
      Rig rig(Options());
      rig.stored = ThreeTurns(Options());
      rig.finds_only_latest_checkpoint = only_latest;
      const Stream& stream = rig.streams[rig.Add(Request(prompt, 3))];
      rig.EndLookup();
      rig.stored.erase(lost);
      rig.Drain();
      ExpectAnswered(stream, 3);
      EXPECT_EQ(CachedTokens(stream), 8 * kBlock);
      EXPECT_EQ(stream.finished->usage.cached_tokens[Tier::kNvme], 8 * kBlock);
      EXPECT_EQ(rig.scheduler.checkpoint_totals().failed_tokens, 4 * kBlock);
      EXPECT_EQ(rig.scheduler.checkpoint_totals().absent, 0);
      EXPECT_EQ(rig.scheduler.preemptions(), 0);
    }
  }
}

TEST_P(Grouped, AStoreWhoseLoadsAllMissIsGivenUpAfterAFewAttempts) {
  Rig first(Options());
  for (int blocks = 1; blocks <= 20; ++blocks) HitOf(first, Tokens(blocks * kBlock + 1, 1));
  const std::vector<Token> prompt = Tokens(21 * kBlock, 1);
  Rig rig(Options());
  const RequestId id = rig.Add(Request(prompt, 3));
  int lookups = 0;
  for (rig.stored = first.stored; rig.EndLookup(); rig.stored = first.stored) {
    ++lookups;
    // Only the end of each checkpoint misses, so each attempt rules out just one point.
    for (int point = 1; point <= 20; ++point) {
      if (shape().full_pages > 0 || point == 21 - lookups)
        rig.stored.erase(CheckpointKey(prompt, point));
    }
    while (rig.EndLoad()) continue;
  }
  rig.Drain();
  ExpectAnswered(rig.streams[id], 3);
  EXPECT_GE(lookups, 2);
  EXPECT_LE(lookups, 4);
}

TEST_P(Checkpointed, APrefixThatIsPartlyOnTheDeviceIsRestoredAndThenHitAgain) {
  const std::vector<Token> prompt = Tokens(14 * kBlock, 1);
  Rig rig(Options());
  HitOf(rig, Tokens(4 * kBlock + 15, 1));
  rig.stored = ThreeTurns(Options());
  EXPECT_EQ(HitOf(rig, prompt), 12 * kBlock);
  EXPECT_EQ(rig.streams[2].finished->usage.cached_tokens[Tier::kDevice], 4 * kBlock);
  EXPECT_EQ(rig.streams[2].finished->usage.cached_tokens[Tier::kNvme], 8 * kBlock);
  rig.stored.clear();
  EXPECT_EQ(HitOf(rig, Join(Tokens(12 * kBlock, 1), Tokens(9, 2))), 12 * kBlock);
}

TEST_P(Checkpointed, OnlyThePagesOfACheckpointThatTheDeviceLacksAreLoaded) {
  const std::vector<Token> prompt = Tokens(8 * kBlock + 15, 1);
  Rig rig(Options());
  rig.stored = ThreeTurns(Options());
  const RequestId first = rig.Add(Request(prompt, 3));
  rig.EndLookup();
  const BlockKey lost = CheckpointKey(prompt, 8);
  const auto page = rig.stored.extract(lost);
  while (rig.EndLoad()) continue;
  rig.Cancel(first);
  rig.Drain();

  rig.stored[lost] = page.mapped();
  const RequestId second = rig.Add(Request(prompt, 3));
  rig.EndLookup();
  ASSERT_EQ(rig.loads.size(), 1);
  EXPECT_EQ(rig.loads[0].key, lost);
  rig.Drain();
  ExpectAnswered(rig.streams[second], 3);
  EXPECT_EQ(CachedTokens(rig.streams[second]), 8 * kBlock);
}

TEST_P(Checkpointed, AnEditedConversationHitsTheLastCheckpointBeforeTheChangeAndThenItsFork) {
  const auto edited = [](uint32_t seed) {
    return Join(Tokens(11 * kBlock + 7, 1), Tokens(400, seed));
  };
  Rig rig(Options());
  rig.stored = ThreeTurns(Options());
  EXPECT_EQ(HitOf(rig, edited(2)), 8 * kBlock);
  EXPECT_EQ(HitAfterRestart(Options(), rig.stored, edited(3)), 11 * kBlock);
}

TEST_P(Checkpointed, ATurnThatDropsOrRegeneratesTheAnswerHitsThePrompt) {
  Rig rig(Options());
  const std::vector<Token> prompt = Tokens(5 * kBlock + 20, 1);
  rig.Run(Request(prompt, 6 * kBlock));
  EXPECT_EQ(HitAfterRestart(Options(), rig.stored, prompt), 5 * kBlock);
  EXPECT_EQ(HitAfterRestart(Options(), rig.stored, Join(prompt, Tokens(500, 2))), 5 * kBlock);
}

TEST_P(Checkpointed, ATurnThatAlsoDropsThePromptsLastTokensHitsAllBeforeThem) {
  for (int tail = 1; tail <= 10; ++tail) {
    Rig rig(Options());
    rig.Run(Request(Tokens(9 * kBlock + tail, 1), 2 * kBlock));
    const int kept = 9 * kBlock + tail - 8;
    EXPECT_EQ(HitAfterRestart(Options(), rig.stored, Join(Tokens(kept, 1), Tokens(200, 2))),
              kept / kBlock * kBlock);
    EXPECT_EQ(rig.touches.at(0).checkpoints.size(), tail < 8 ? 3 : 2);
  }
}

TEST_P(Grouped, ASlowDiskIsNotUsedAtAll) {
  Rig rig(Options());
  HitOf(rig, Tokens(4 * kBlock + 15, 1));
  rig.stored = ThreeTurns(Options());
  rig.links[Tier::kNvme] = {.bytes_per_s = 1e6, .queued_bytes = 10'000'000};
  const RequestId id = rig.Add(Request(Tokens(14 * kBlock, 1), 3));
  rig.EndLookup();
  EXPECT_TRUE(rig.loads.empty());
  rig.Drain();
  ExpectAnswered(rig.streams[id], 3);
  EXPECT_EQ(CachedTokens(rig.streams[id]), 4 * kBlock);
  EXPECT_EQ(rig.scheduler.checkpoint_totals().failed + rig.scheduler.checkpoint_totals().absent, 0);
}

TEST_P(Grouped, APrefetchBringsTheResumePointToTheDevice) {
  Rig rig(Options());
  rig.stored = ThreeTurns(Options());
  GenerateRequest request = Request(Tokens(14 * kBlock, 1), 5);
  request.prefetch_only = true;
  EXPECT_EQ(CachedTokens(rig.Run(request)), 12 * kBlock);
  EXPECT_EQ(rig.tokens_computed, 0);
  const int point = 12;
  EXPECT_EQ(200 - rig.DescribeLoad().free_blocks,
            ChainPages(shape(), KeysOf(Tokens(point * kBlock, 1)), {&point, 1}).size());
  rig.stored.clear();
  EXPECT_EQ(HitOf(rig, request.prompt), 12 * kBlock);
}

TEST_P(Grouped, ACheckpointThatTheStoreLostIsStoredAgain) {
  Rig rig(Options());
  HitOf(rig, Tokens(8 * kBlock + 15, 1));
  rig.stored.clear();
  HitOf(rig, Tokens(8 * kBlock + 15, 1));
  EXPECT_EQ(HitAfterRestart(Options(), rig.stored, Tokens(9 * kBlock, 1)), 8 * kBlock);
}

}  // namespace
}  // namespace rekindle
