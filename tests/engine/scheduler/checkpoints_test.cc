// Tests which checkpoints a model with a window or a state makes, and what memory that takes.
#include <gmock/gmock.h>

#include "core/pool_sizing.h"
#include "tests/engine/scheduler/grouped.h"
#include "tests/engine/scheduler/random_run.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using testing::ElementsAre;

TEST_P(Checkpointed, OnlyTheCheckpointsOfThePromptAndTheAnswerAreStored) {
  Rig rig(Options());
  const Stream& stream = rig.Run(Request(Tokens(9 * kBlock + 20, 1), 7 * kBlock));
  ASSERT_EQ(rig.touches.size(), 1);
  EXPECT_THAT(rig.touches[0].checkpoints, ElementsAre(9, 16));
  const auto pages = ChainPages(shape(), KeysOf(NextTurn(stream, 0)), rig.touches[0].checkpoints);
  EXPECT_EQ(rig.stored.size(), pages.size());
  for (const auto& [key, of] : pages) {
    const int position = of.block * kBlock + (of.group == CacheGroup::kState ? kBlock - 1 : 0);
    EXPECT_EQ(rig.stored.at(key)[0].position, position) << "it is stored under another position";
    EXPECT_EQ(rig.stored.at(key)[0].group, of.group);
  }
  HitOf(rig, NextTurn(stream, 2 * kBlock + 1));
  EXPECT_THAT(rig.touches.at(1).checkpoints, ElementsAre(16, 18));
}

TEST(Checkpoints, AModelWithOnlyAWindowStoresEveryBlock) {
  SchedulerOptions options = ToyOptions(20);
  options.shape = kToyWindowOnly;
  Rig rig(options);
  HitOf(rig, Tokens(30 * kBlock + 1, 1));
  EXPECT_EQ(rig.stored.size(), 30);
  EXPECT_EQ(HitAfterRestart(options, rig.stored, Tokens(17 * kBlock + 1, 1)), 17 * kBlock);
}

TEST(Checkpoints, ALongAnswerLeavesOneSnapshotOnTheDevice) {
  SchedulerOptions options = ToyOptions(200);
  options.shape = kToyRecurrent;
  Rig rig(options);
  rig.Run(Request(Tokens(10, 1), 20 * kBlock));
  EXPECT_EQ(200 - rig.DescribeLoad().free_blocks, 20 + kToyRecurrent.state_pages);
}

TEST_P(Checkpointed, ALongPromptHasCheckpointsAtIntervals) {
  Rig rig(Options(300));
  HitOf(rig, Tokens(124 * kBlock + 15, 1));
  EXPECT_THAT(rig.touches.at(0).checkpoints, ElementsAre(64, 124));
}

TEST_P(Grouped, RequestsThatArriveTogetherComputeTheirSystemPromptOnce) {
  for (const int step_tokens : {100, 2048}) {
    SchedulerOptions options = Options();
    options.max_step_tokens = step_tokens;
    Rig rig(options);
    for (const uint32_t seed : {2, 3, 4, 5}) {
      rig.Add(Request(Join(Tokens(10 * kBlock, 1), Tokens(5 * kBlock, seed)), 1));
    }
    rig.Drain();
    for (const auto& [id, stream] : rig.streams) ExpectAnswered(stream, 1);
    EXPECT_EQ(rig.tokens_computed, (10 + 4 * 5) * kBlock);
  }
}

TEST_P(Recurrent, ARequestDoesNotWaitForASnapshotThatWillNotCome) {
  SchedulerOptions options = Options();
  options.max_step_tokens = kBlock;
  Rig rig(options);
  rig.Add(Request(Tokens(30 * kBlock, 1), 1));
  rig.EndLookup();
  for (int step = 0; step < 5; ++step) rig.EndStep();
  for (const uint32_t seed : {2, 3}) {
    rig.Add(Request(Join(Tokens(4 * kBlock, 1), Tokens(2 * kBlock, seed)), 1));
    rig.EndLookup();
  }
  EXPECT_EQ(rig.DescribeLoad().running, 2) << "the third waits for the second";
  rig.Drain();
  EXPECT_THAT(rig.finish_order, ElementsAre(2, 3, 1));
  EXPECT_EQ(CachedTokens(rig.streams[2]), 0);
  EXPECT_EQ(CachedTokens(rig.streams[3]), 4 * kBlock);
}

TEST_P(Recurrent, AStateThatTheNextRequestReusesKeepsNothingOfTheLast) {
  Rig rig(Options(static_cast<int>(LeastPoolPages(shape(), kBlock))));
  for (const uint32_t seed : {1, 2, 3}) EXPECT_EQ(HitOf(rig, Tokens(20, seed)), 0);
  for (const Step& step : rig.steps_planned) {
    EXPECT_EQ(step.slices.at(0).state_from.empty(), step.slices[0].position == 0);
  }
}

TEST_P(Grouped, AStreamThatIsCancelledOrShutDownAtAnyPositionGoesOnElsewhereFromItsLastBlock) {
  const std::vector<Token> prompt = Tokens(2 * kBlock + 30, 1);
  const std::vector<Token> whole = Answer(prompt, 3 * kBlock);
  for (size_t tokens = kBlock; tokens <= 2 * kBlock + 1; ++tokens) {
    SCOPED_TRACE(tokens);
    Rig rig(Options(40));
    const RequestId id = rig.Add(Request(prompt, 3 * kBlock));
    rig.EndLookup();
    while (rig.streams[id].tokens.size() < tokens) rig.EndStep();
    if (tokens % 2 == 0) rig.scheduler.ShutDown(Unavailable("it is draining"));
    rig.Cancel(id);
    rig.Drain();

    Rig next(Options(40));
    next.stored = rig.stored;
    GenerateRequest request = Request(prompt, 3 * kBlock);
    request.generated = rig.streams[id].tokens;
    EXPECT_EQ(Join(request.generated, next.Run(request).tokens), whole);
    EXPECT_EQ(next.steps_planned.at(0).slices.at(0).position,
              (prompt.size() + tokens - 1) / kBlock * kBlock);
  }
}

TEST_P(Grouped, ARequestThatIsPreemptedAtAnyPositionGoesOnFromItsLastBlock) {
  for (size_t tokens = kBlock; tokens <= 2 * kBlock + 1; ++tokens) {
    SCOPED_TRACE(tokens);
    SchedulerOptions options = Options(40);
    options.max_running = 2;
    Rig rig(options);
    for (const uint32_t seed : {1, 2}) rig.Add(Request(Tokens(30, seed), 3 * kBlock));
    while (rig.streams[2].tokens.size() < tokens) rig.EndStep();
    rig.Add(TenantRequest("other", 10, 3));
    rig.Drain();
    ASSERT_EQ(rig.scheduler.preemptions(), 1);
    for (const RequestId id : {1, 2}) ExpectAnswered(rig.streams[id], 3 * kBlock);
    EXPECT_LT(rig.tokens_computed, 2 * (30 + 3 * kBlock - 1) + 11 + kBlock);
  }
}

TEST_P(Grouped, TheLeastPoolServesItsContextAndRefusesMore) {
  const int tokens = 12 * kBlock;
  Rig rig(Options(static_cast<int>(LeastPoolPages(shape(), tokens))));
  for (const int prompt : {1, 5 * kBlock, tokens - 1}) {
    rig.Add(Request(Tokens(prompt, prompt), tokens - prompt));
  }
  rig.Drain();
  for (const auto& [id, stream] : rig.streams)
    ExpectAnswered(stream, tokens - stream.prompt.size());
  EXPECT_LE(rig.scheduler.preemptions(), 6);
  if (shape().full_pages == 0) return ExpectAnswered(rig.Run(Request(Tokens(8000, 1), 2)), 2);
  EXPECT_TRUE(FailsWith(rig.Run(Request(Tokens(tokens, 1), 1)).failure, "KV memory holds 768"));
}

TEST(Checkpoints, AnswersGoWithoutSnapshotsRatherThanBePreempted) {
  // Three answers that reach four blocks fill the pool with their blocks and their live states.
  SchedulerOptions options = ToyOptions(3 * (4 + kToyRecurrent.state_pages));
  options.shape = kToyRecurrent;
  Rig rig(options);
  for (const uint32_t seed : {1, 2, 3}) rig.Add(Request(Tokens(10, seed), 4 * kBlock - 20));
  rig.Drain();
  for (const auto& [id, stream] : rig.streams) ExpectAnswered(stream, 4 * kBlock - 20);
  EXPECT_EQ(rig.scheduler.preemptions(), 0);
  EXPECT_LE(rig.steps_planned.size(), 4 * kBlock - 20 + 2);
  EXPECT_EQ(rig.scheduler.checkpoint_totals().evicted, 3);

  // Alone, an answer has room for its snapshot.
  rig.Run(Request(Tokens(10, 4), 4 * kBlock - 20));
  EXPECT_EQ(rig.scheduler.checkpoint_totals().evicted, 3);
}

TEST(Checkpoints, APromptThatFindsNoPagesForItsSnapshotGoesOnAndIsCounted) {
  SchedulerOptions options = ToyOptions(static_cast<int>(LeastPoolPages(kToyRecurrent, 8000)));
  options.shape = kToyRecurrent;
  Rig rig(options);
  // The store never takes the snapshot in the middle of the prompt, so that stays pinned.
  const RequestId id = rig.Add(Request(Tokens(7990, 1), 2));
  while (rig.EndLookup() || rig.EndStep()) continue;
  ExpectAnswered(rig.streams[id], 2);
  EXPECT_EQ(rig.scheduler.checkpoint_totals().taken, 1);
  EXPECT_EQ(rig.scheduler.checkpoint_totals().skipped, 1);
}

TEST_P(Pipelined, EveryPromptGetsItsSnapshotOnAnEngineThatIsShortOfMemory) {
  SchedulerOptions options = Options(50);
  options.shape = kToyRecurrent;
  Rig rig(options);
  // The prompts resume from one snapshot, which they share, and each needs room for its own.
  const std::vector<Token> system = Tokens(2 * kBlock + 15, 0);
  HitOf(rig, system);
  for (uint32_t seed = 1; seed <= 40; ++seed) {
    rig.Add(Request(Join(system, Tokens(100 + static_cast<int>(seed * 37 % 200), seed)), 40));
  }
  rig.Drain();
  EXPECT_GE(rig.scheduler.checkpoint_totals().taken, 41);
  EXPECT_EQ(rig.scheduler.checkpoint_totals().skipped, 0);
}

TEST_P(Recurrent, APromptThatIsPreemptedKeepsWhatItHasComputed) {
  SchedulerOptions options = Options();
  options.blocks = 58;
  options.max_step_tokens = 520;
  Rig rig(options);
  const RequestId id = rig.Add(Request(Tokens(3000, 1), 1));
  rig.EndLookup();
  rig.EndStep();
  rig.Add(TenantRequest("other", 600, 2));
  rig.EndLookup();
  rig.Drain();
  ExpectAnswered(rig.streams[id], 1);
  EXPECT_EQ(rig.scheduler.preemptions(), 1);
  EXPECT_EQ(rig.tokens_computed, 3000 + 601);
}

TEST_P(Checkpointed, PagesOutsideCheckpointsAreEvictedFirstAndThenAChainFromItsEnd) {
  SchedulerOptions options = Options(80);
  options.has_store = false;
  for (const auto& [other_blocks, hit] : {std::pair(20, 12), std::pair(0, 6)}) {
    Rig rig(options);
    const Stream& first = rig.Run(Request(Tokens(6 * kBlock + 15, 1), 6 * kBlock));
    // The larger of the other requests takes all but the first checkpoint and the blocks before it.
    // It uses three pages more than it needs, for a snapshot that is about to be replaced.
    const int point = 6;
    const auto kept = ChainPages(shape(), KeysOf(first.prompt), {&point, 1});
    const int most =
        MostTokens(shape(), options.blocks - std::ssize(kept) - 3, options.context_tokens);
    const int tokens = other_blocks > 0 ? other_blocks * kBlock : most;
    rig.Run(Request(Tokens(10, 2), tokens - 10));
    EXPECT_EQ(HitOf(rig, NextTurn(first)), hit * kBlock);
  }
}

TEST_P(Pipelined, RequestsThatShareAWindowCountItOnce) {
  SchedulerOptions options = Options(100);
  options.shape = {.full_pages = 0, .window_pages = 1, .window_tokens = 4096};
  options.max_running = 100;
  Rig rig(options);
  const std::vector<Token> system = Tokens(3000, 1);
  HitOf(rig, system);
  for (uint32_t seed = 2; seed < 22; ++seed) rig.Add(Request(Join(system, Tokens(5, seed)), 60));
  while (rig.EndLookup() || rig.EndStore()) continue;
  EXPECT_EQ(rig.DescribeLoad().running, 20);
  rig.Drain();
  EXPECT_EQ(rig.scheduler.preemptions(), 0);
}

TEST_P(Pipelined, LongPromptsAndLargeCheckpointsAreRightWhateverHappens) {
  RandomRunTotals totals;
  SchedulerOptions options = Options(0);
  uint32_t seed = 100 * GetParam();
  for (const CacheShape& shape :
       {CacheShape{.window_pages = 10, .window_tokens = 1024},
        CacheShape{.window_pages = 1, .window_tokens = 128},
        CacheShape{.full_pages = 0, .window_pages = 1, .window_tokens = 1024},
        CacheShape{.state_pages = 37}, CacheShape{.state_pages = 5}}) {
    options.shape = shape;
    for (int run = 0; run < 2; ++run) {
      SCOPED_TRACE(++seed);
      RunAtRandom(options, seed, totals, /*scale=*/20);
    }
  }
  EXPECT_GT(totals.cached_tokens, 10'000);
}

TEST_P(Grouped, EveryAnswerIsRightWhateverHappens) {
  RandomRunTotals totals;
  SchedulerOptions options = Options();
  for (uint32_t seed = 0; seed < 58 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    options.block_tokens = seed < 56 ? (seed % 4 == 0 ? kBlock : 16) : 512;
    RunAtRandom(options, seed, totals);
  }
  EXPECT_GT(totals.preemptions, 10);
  EXPECT_GT(totals.failed_resumes, 0);
  EXPECT_GT(totals.cached_tokens, 5000);
}

}  // namespace
}  // namespace rekindle
