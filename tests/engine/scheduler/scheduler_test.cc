#include <gtest/gtest.h>

#include <algorithm>

#include "tests/engine/scheduler/rig.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

constexpr int kB = kBlockTokens;

void ExpectAnswered(const Stream& stream, size_t tokens) {
  ASSERT_TRUE(stream.finished) << stream.failure;
  EXPECT_EQ(stream.tokens, Answer(stream.prompt, tokens));
  const Usage& usage = stream.finished->usage;
  EXPECT_EQ(usage.output_tokens, tokens);
  EXPECT_EQ(usage.total_cached_tokens() + usage.computed_tokens, stream.prompt.size());
}

int Cached(const Stream& stream) { return stream.finished.value().usage.total_cached_tokens(); }

// What answering `prompts` leaves in a store.
std::map<BlockKey, Rig::BlockKv> StoreOf(const std::vector<std::vector<Token>>& prompts) {
  Rig rig(ToyOptions(200));
  for (const auto& prompt : prompts) rig.Run(Request(prompt, 1));
  return rig.stored;
}

class Pipelined : public testing::TestWithParam<int> {
 protected:
  static SchedulerOptions Options(int blocks) {
    SchedulerOptions options = ToyOptions(blocks);
    options.pipeline_depth = GetParam();
    return options;
  }
};
INSTANTIATE_TEST_SUITE_P(Depth, Pipelined, testing::Values(1, 2));

TEST_P(Pipelined, AWhollyCachedPromptComputesOneTokenInACopy) {
  Rig rig(Options(3));
  ExpectAnswered(rig.Run(Request(Tokens(2 * kB, 1), 5)), 5);
  rig.steps_planned.clear();
  const Stream& again = rig.Run(Request(Tokens(2 * kB, 1), 5));
  ExpectAnswered(again, 5);
  EXPECT_EQ(Cached(again), 2 * kB - 1);
  const Step& first = rig.steps_planned.at(0);
  ASSERT_EQ(first.copies.size(), 1);
  EXPECT_EQ(first.slices.at(0).tokens.size(), 1);
  EXPECT_EQ(first.slices.at(0).blocks.back(), first.copies[0].to);
}

TEST_P(Pipelined, TheLastSampledTokenHasNoKvSoItsBlockIsNoHit) {
  Rig rig(Options(8));
  std::vector<Token> text = Tokens(2 * kB - 10, 1);
  const Stream& first = rig.Run(Request(text, 10));
  text.insert(text.end(), first.tokens.begin(), first.tokens.end());
  text.push_back(7);
  const Stream& next = rig.Run(Request(text, 5));
  ExpectAnswered(next, 5);
  EXPECT_EQ(Cached(next), kB);
}

TEST_P(Pipelined, AnyStepBudgetGivesTheSameAnswer) {
  for (const int budget : {1, kB - 1, kB, kB + 1, 4096}) {
    SchedulerOptions options = Options(20);
    options.max_step_tokens = budget;
    Rig rig(options);
    for (const uint32_t seed : {1, 2, 3}) rig.Add(Request(Tokens(3 * kB + 7, seed), 70));
    rig.Drain();
    for (const auto& [id, stream] : rig.streams) ExpectAnswered(stream, 70);
    for (const Step& step : rig.steps_planned) {
      size_t tokens = 0;
      for (const Slice& slice : step.slices) tokens += slice.tokens.size();
      ASSERT_LE(tokens, budget);
    }
  }
}

TEST_P(Pipelined, TwoRequestsThatRestoreFourAndNeedEightBothFinishInAPoolOfTen) {
  for (const int prompt_tokens : {4 * kB + 1, 7 * kB + 1}) {
    Rig rig(Options(10));
    rig.stored = StoreOf({Tokens(4 * kB, 1), Tokens(4 * kB, 2)});
    const int answer = 8 * kB - prompt_tokens;
    for (const uint32_t seed : {1, 2}) rig.Add(Request(Tokens(prompt_tokens, seed), answer));
    rig.Drain();
    for (const auto& [id, stream] : rig.streams) {
      ExpectAnswered(stream, answer);
      EXPECT_EQ(stream.finished->usage.cached_tokens[Tier::kNvme], 4 * kB);
    }
  }
}

TEST_P(Pipelined, APromptThatNeverFitsThePoolIsRefusedAtOnce) {
  Rig rig(Options(4));
  const RequestId large = rig.Add(Request(Tokens(4 * kB, 1), 1));
  EXPECT_FALSE(rig.streams[large].accepted);
  EXPECT_TRUE(FailsWith(rig.streams[large].failure, "KV memory holds 256"));
  ExpectAnswered(rig.Run(Request(Tokens(4 * kB - 1, 2), 1)), 1);
}

TEST_P(Pipelined, AnAnswerEndsWhereThePoolDoes) {
  Rig rig(Options(2));
  const Stream& stream = rig.Run(Request(Tokens(10, 1), 1000));
  ExpectAnswered(stream, 2 * kB - 10);
  EXPECT_EQ(stream.finished->reason, FinishReason::kLength);
}

TEST_P(Pipelined, APromptThatDoesNotFitYetWaitsAndIsComputedOnce) {
  Rig rig(Options(10));
  rig.Add(Request(Tokens(6 * kB + 1, 1), 100));
  rig.EndLookup();
  ASSERT_EQ(rig.Load().pinned_blocks, 7);
  rig.Add(Request(Tokens(7 * kB + 1, 2), 100));
  rig.Drain();
  for (const auto& [id, stream] : rig.streams) ExpectAnswered(stream, 100);
  EXPECT_EQ(rig.Load().preemptions, 0);
  EXPECT_EQ(rig.tokens_computed, 13 * kB + 2 + 2 * 99);
}

TEST_P(Pipelined, PreemptedRequestsCountNoHitsOnTheirOwnBlocks) {
  for (const bool has_store : {false, true}) {
    SchedulerOptions options = Options(12);
    options.has_store = has_store;
    Rig rig(options);
    for (const uint32_t seed : {1, 2, 3}) rig.Add(Request(Tokens(2 * kB + 5, seed), 6 * kB));
    rig.Drain();
    EXPECT_GT(rig.Load().preemptions, 0);
    EXPECT_LE(rig.Load().preemptions, 4);
    for (const auto& [id, stream] : rig.streams) {
      ExpectAnswered(stream, size_t{6} * kB);
      EXPECT_EQ(Cached(stream), 0);
    }
  }
}

TEST_P(Pipelined, BlocksOfACancelledLoadAreNotReusedUntilItEnds) {
  Rig rig(Options(6));
  rig.stored = StoreOf({Tokens(4 * kB, 1)});
  const RequestId loading = rig.Add(Request(Tokens(4 * kB + 1, 1), 5));
  rig.EndLookup();
  rig.Cancel(loading);
  EXPECT_EQ(rig.streams[loading].finished.value().reason, FinishReason::kCancelled);
  EXPECT_EQ(rig.Load().pinned_blocks, 4);

  const RequestId next = rig.Add(Request(Tokens(3 * kB, 2), 5));
  while (rig.EndLookup() || rig.EndStep()) continue;
  EXPECT_TRUE(rig.streams[next].tokens.empty());
  rig.Drain();
  ExpectAnswered(rig.streams[next], 5);
}

TEST_P(Pipelined, BlocksBeingStoredAreNotReusedUntilThatEnds) {
  Rig rig(Options(5));
  rig.Add(Request(Tokens(4 * kB + 1, 1), 1));
  rig.Add(Request(Tokens(4 * kB + 1, 2), 1));
  while (rig.EndLookup() || rig.EndStep()) continue;
  EXPECT_EQ(rig.finish_order.size(), 1);
  rig.Drain();
  const Stream& again = rig.Run(Request(Tokens(4 * kB + 1, 1), 3));
  ExpectAnswered(again, 3);
  EXPECT_EQ(again.finished->usage.cached_tokens[Tier::kNvme], 4 * kB);
}

TEST_P(Pipelined, OnlyTheBlockThatALoadMissesIsComputed) {
  Rig rig(Options(8));
  rig.stored = StoreOf({Tokens(4 * kB, 1)});
  const RequestId id = rig.Add(Request(Tokens(4 * kB + 3, 1), 5));
  rig.EndLookup();
  rig.stored.erase(rig.loads.at(1).key);
  rig.Drain();
  ExpectAnswered(rig.streams[id], 5);
  EXPECT_EQ(Cached(rig.streams[id]), 3 * kB);
}

TEST_P(Pipelined, AStopTokenEndsTheStreamWithIt) {
  Rig rig(Options(8));
  GenerateRequest request = Request(Tokens(20, 1), 50);
  request.sampling.stop_tokens = {Answer(request.prompt, 4).back()};
  const Stream& stream = rig.Run(request);
  ExpectAnswered(stream, 4);
  EXPECT_EQ(stream.finished->reason, FinishReason::kStop);
}

TEST_P(Pipelined, AResumedStreamGoesOnWithinItsFirstLimit) {
  Rig rig(Options(8));
  GenerateRequest request = Request(Tokens(100, 1), 40);
  const std::vector<Token> whole = Answer(request.prompt, 40);
  request.generated.assign(whole.begin(), whole.begin() + 28);
  const Stream& stream = rig.Run(request);
  EXPECT_EQ(stream.tokens, std::vector(whole.begin() + 28, whole.end()));
  EXPECT_EQ(stream.finished.value().usage.output_tokens, 40);
}

TEST_P(Pipelined, RequestsWithOnePrefixComputeItOnce) {
  Rig rig(Options(40));
  for (int i = 0; i < 4; ++i) rig.Add(Request(Tokens(5 * kB + 1 + i, 1), 1));
  rig.Drain();
  for (const auto& [id, stream] : rig.streams) ExpectAnswered(stream, 1);
  EXPECT_EQ(rig.tokens_computed, 5 * kB + 1 + 2 + 3 + 4);
}

TEST(Scheduler, TheNextStepIsQueuedEarlyUnlessItsDrawNeedsTheLastToken) {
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

TEST(Scheduler, TenantsAndSaltsShareNothing) {
  Rig rig(ToyOptions(20));
  const auto cached = [&](const char* tenant, const char* salt) {
    GenerateRequest request = Request(Tokens(2 * kB + 1, 1), 1);
    request.tenant = tenant;
    request.salt = salt;
    return Cached(rig.Run(request));
  };
  EXPECT_EQ(cached("ab", "c"), 0);
  EXPECT_EQ(cached("a", "bc"), 0);
  EXPECT_EQ(cached("ab", "c"), 2 * kB);
}

TEST(Scheduler, AChainIsEvictedFromItsEnd) {
  SchedulerOptions options = ToyOptions(6);
  options.has_store = false;
  Rig rig(options);
  rig.Run(Request(Tokens(4 * kB + 1, 1), 1));
  rig.Run(Request(Tokens(2 * kB + 1, 2), 1));
  EXPECT_EQ(Cached(rig.Run(Request(Tokens(3 * kB + 1, 1), 1))), 3 * kB);
}

TEST(Scheduler, AHotBlockThatTheStoreLostIsStoredAgain) {
  Rig rig(ToyOptions(8));
  rig.Run(Request(Tokens(2 * kB + 1, 1), 1));
  const auto stored = std::exchange(rig.stored, {});
  rig.Run(Request(Tokens(2 * kB + 1, 1), 1));
  EXPECT_EQ(rig.stored, stored);
}

TEST(Scheduler, ComputesWhenTheDiskIsSlower) {
  Rig rig(ToyOptions(8));
  rig.stored = StoreOf({Tokens(4 * kB, 1)});
  rig.links[Tier::kNvme] = {.bytes_per_s = 1e6, .queued_bytes = 10'000'000};
  const Stream& stream = rig.Run(Request(Tokens(4 * kB + 1, 1), 2));
  ExpectAnswered(stream, 2);
  EXPECT_EQ(Cached(stream), 0);
}

TEST(Scheduler, ComputesTheFrontWhileASlowDiskLoadsTheBack) {
  Rig rig(ToyOptions(70));
  rig.stored = StoreOf({Tokens(60 * kB, 1)});
  // Twice as fast as the 64 ms that computing a block takes.
  rig.links[Tier::kNvme].bytes_per_s = 1000 / 0.0319;
  const RequestId id = rig.Add(Request(Tokens(60 * kB + 1, 1), 2));
  while (rig.EndLookup() || rig.EndStep()) continue;
  EXPECT_EQ(rig.tokens_computed, 20 * kB);
  EXPECT_FALSE(rig.loads.empty());
  rig.Drain();
  ExpectAnswered(rig.streams[id], 2);
  EXPECT_EQ(Cached(rig.streams[id]), 40 * kB);
}

TEST(Scheduler, ARequestThatNeedsFiveBlocksStartsOnTheThreeThatAreFree) {
  SchedulerOptions options = ToyOptions(6);
  options.has_store = false;
  Rig rig(options);
  const RequestId first = rig.Add(Request(Tokens(2 * kB + 1, 1), 20));
  const RequestId second = rig.Add(Request(Tokens(4 * kB + 1, 2), 20));
  while (rig.streams[first].tokens.size() < 10) rig.EndStep();
  EXPECT_EQ(rig.tokens_computed, 2 * kB + 1 + 10 + 3 * kB);
  rig.Drain();
  ExpectAnswered(rig.streams[second], 20);
  EXPECT_EQ(rig.Load().preemptions, 0);
}

TEST(Scheduler, AWaitingRequestsPrefixIsSentForAndLoadsRunBesideSteps) {
  SchedulerOptions options = ToyOptions(20);
  options.max_running = 2;
  options.host_blocks = 100;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(4 * kB, 2), Tokens(3 * kB, 3)});
  const RequestId decoding = rig.Add(Request(Tokens(10, 1), 20));
  rig.Add(Request(Tokens(4 * kB + 1, 2), 5));
  rig.Add(Request(Tokens(3 * kB + 1, 3), 5));
  while (rig.EndLookup()) continue;
  EXPECT_EQ(rig.loads.size(), 4);
  EXPECT_EQ(rig.warmed, 3);
  while (rig.EndStep()) continue;
  ExpectAnswered(rig.streams[decoding], 20);
}

TEST(Scheduler, APrefixThatWasSentForIsLoadedThoughTheDiskHasSinceJammed) {
  SchedulerOptions options = ToyOptions(20);
  options.max_running = 1;
  options.host_blocks = 100;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(4 * kB, 2)});
  rig.Add(Request(Tokens(10, 1), 20));
  const RequestId id = rig.Add(Request(Tokens(4 * kB + 1, 2), 5));
  while (rig.EndLookup()) continue;
  rig.links[Tier::kNvme] = {.bytes_per_s = 1e6, .queued_bytes = 10'000'000};
  rig.Drain();
  EXPECT_EQ(Cached(rig.streams[id]), 4 * kB);
}

TEST(Scheduler, ARequestThatWaitedForItsPrefixIsRankedByWhatIsLeft) {
  SchedulerOptions options = ToyOptions(200);
  options.max_step_tokens = kB;
  options.has_store = false;
  Rig rig(options);
  const RequestId first = rig.Add(Request(Tokens(40 * kB + 1, 1), 1));
  const RequestId sharing = rig.Add(Request(Tokens(41 * kB, 1), 1));
  while (rig.tokens_computed < 38 * kB) rig.EndStep();
  const RequestId cold = rig.Add(Request(Tokens(20 * kB, 2), 1));
  rig.Drain();
  EXPECT_EQ(rig.finish_order, std::vector({first, sharing, cold}));
}

TEST(Scheduler, NoNewRequestTakesThePlaceOfAPreemptedStreamThatIsBeingLookedUp) {
  SchedulerOptions options = ToyOptions(8);
  options.max_running = 2;
  Rig rig(options);
  rig.Add(Request(Tokens(10, 1), 6 * kB));
  rig.Add(Request(Tokens(10, 2), 6 * kB));
  const RequestId newcomer = rig.Add(Request(Tokens(10, 3), 1));
  while (rig.Load().preemptions == 0) ASSERT_TRUE(rig.EndStore() || rig.EndStep());
  for (int i = 0; i < 3; ++i) rig.EndStep();
  EXPECT_FALSE(rig.streams[newcomer].ended());
  rig.Drain();
  ExpectAnswered(rig.streams[newcomer], 1);
}

TEST(Scheduler, TheEndOfAPrefetchLetsTheNextRequestIn) {
  SchedulerOptions options = ToyOptions(8);
  options.max_running = 1;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(kB, 1)});
  GenerateRequest prefetch = Request(Tokens(kB + 1, 1), 5);
  prefetch.prefetch_only = true;
  rig.Add(prefetch);
  rig.EndLookup();
  ExpectAnswered(rig.Run(Request(Tokens(10, 2), 1)), 1);
}

TEST(Scheduler, TheLowestPriorityIsServedUnderAFloodOfOthers) {
  SchedulerOptions options = ToyOptions(20);
  options.max_running = 1;
  options.has_store = false;
  Rig rig(options);
  rig.Add(Request(Tokens(10, 1), 1));
  GenerateRequest request = Request(Tokens(500, 2), 1);
  request.priority = std::numeric_limits<int>::max();
  const RequestId last = rig.Add(request);
  int minutes = 0;
  for (; minutes < 60 && !rig.streams[last].ended(); ++minutes) {
    rig.now += absl::Minutes(1);
    rig.Add(Request(Tokens(10, 1), 1));
    rig.EndStep();
  }
  EXPECT_NEAR(minutes, 32, 2);
}

TEST(Scheduler, APrefetchLoadsAndComputesNothing) {
  Rig rig(ToyOptions(8));
  rig.stored = StoreOf({Tokens(3 * kB, 1)});
  GenerateRequest request = Request(Tokens(4 * kB, 1), 5);
  request.prefetch_only = true;
  EXPECT_EQ(Cached(rig.Run(request)), 3 * kB);
  EXPECT_EQ(rig.tokens_computed, 0);
  const Stream& real = rig.Run(Request(Tokens(4 * kB, 1), 5));
  EXPECT_EQ(real.finished.value().usage.cached_tokens[Tier::kDevice], 3 * kB);
}

TEST(Scheduler, APrefetchOnABusyEngineGoesToTheHostTierAndEndsAtOnce) {
  SchedulerOptions options = ToyOptions(20);
  options.max_running = 1;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(3 * kB, 1)});
  rig.Add(Request(Tokens(10, 2), 50));
  GenerateRequest request = Request(Tokens(4 * kB, 1), 5);
  request.prefetch_only = true;
  const RequestId prefetch = rig.Add(request);
  rig.EndLookup();
  EXPECT_EQ(Cached(rig.streams[prefetch]), 3 * kB);
  EXPECT_EQ(rig.warmed, 3);
  EXPECT_TRUE(rig.loads.empty());
}

TEST(Scheduler, PrefetchesTakeNoPlaceInTheQueueAndGiveWayToTheirRequest) {
  SchedulerOptions options = ToyOptions(60);
  options.max_running = 2;
  options.max_waiting = 1;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(20 * kB, 1)});
  GenerateRequest request = Request(Tokens(20 * kB + 1, 1), 5);
  request.prefetch_only = true;
  for (int i = 0; i < 10; ++i) rig.Add(request);
  EXPECT_EQ(rig.Load().waiting, 0);
  EXPECT_EQ(rig.Load().backlog_s, 0);
  while (rig.EndLookup()) continue;
  EXPECT_EQ(rig.loads.size(), 4);

  const RequestId real = rig.Add(Request(Tokens(20 * kB + 1, 1), 5));
  rig.EndLookup();
  EXPECT_GE(rig.loads.size(), 20);
  rig.Drain();
  ExpectAnswered(rig.streams[real], 5);
  EXPECT_EQ(rig.Load().waiting, 0);
}

TEST(Scheduler, APrefetchOfAnUnknownPromptEvictsNothing) {
  Rig rig(ToyOptions(8));
  rig.Run(Request(Tokens(6 * kB + 1, 1), 1));
  GenerateRequest request = Request(Tokens(7 * kB, 2), 5);
  request.prefetch_only = true;
  EXPECT_EQ(Cached(rig.Run(request)), 0);
  const Stream& again = rig.Run(Request(Tokens(6 * kB + 1, 1), 1));
  EXPECT_EQ(again.finished.value().usage.cached_tokens[Tier::kDevice], 6 * kB);
}

TEST(Scheduler, UnderARhythmAdaptiveEvictionKeepsWhatLruLoses) {
  for (const EvictionMode eviction : {EvictionMode::kLru, EvictionMode::kAdaptive}) {
    SchedulerOptions options = ToyOptions(13);
    options.has_store = false;
    options.reuse.eviction = eviction;
    Rig rig(options);
    int cached = 0;
    for (int i = 0; i < 160; ++i) {
      rig.now += absl::Seconds(3);
      const Stream& stream = rig.Run(Request(Tokens(2 * kB + 1, i % 8), 1));
      ExpectAnswered(stream, 1);
      if (i >= 120) cached += Cached(stream);
    }
    const double share = cached / (40.0 * 2 * kB);
    EXPECT_TRUE(eviction == EvictionMode::kLru ? share == 0 : share > 0.5) << share;
  }
}

TEST(Scheduler, StepsBesideADecodeKeepToTheLatencyTarget) {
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
  // 10 ms fixed and 1 ms for the decode leave 89 tokens, cut to a multiple of 16.
  EXPECT_EQ(longest, 80);
}

TEST(Scheduler, TheQueueGoesByPriorityCostAndTimeWaited) {
  SchedulerOptions options = ToyOptions(100);
  options.max_running = 1;
  options.has_store = false;
  Rig rig(options);
  const RequestId running = rig.Add(Request(Tokens(10, 1), 1));
  const RequestId long_ago = rig.Add(Request(Tokens(1000, 2), 1));
  rig.now += absl::Seconds(20);
  const RequestId large = rig.Add(Request(Tokens(1000, 3), 1));
  const RequestId small = rig.Add(Request(Tokens(100, 4), 1));
  GenerateRequest request = Request(Tokens(2000, 5), 1);
  request.priority = -1;
  const RequestId urgent = rig.Add(request);
  rig.Drain();
  EXPECT_EQ(rig.finish_order, std::vector({running, urgent, long_ago, small, large}));
}

TEST(Scheduler, AFullQueueRefuses) {
  SchedulerOptions options = ToyOptions(3);
  options.max_waiting = 1;
  options.has_store = false;
  Rig rig(options);
  for (const uint32_t seed : {1, 2, 3}) rig.Add(Request(Tokens(2 * kB, seed), 5));
  EXPECT_TRUE(rig.Load().queue_full);
  rig.Drain();
  ExpectAnswered(rig.streams[2], 5);
  EXPECT_TRUE(absl::IsResourceExhausted(rig.streams[3].failure));
}

GenerateRequest From(const char* tenant, int tokens, uint32_t seed, int priority = 0) {
  GenerateRequest request = Request(Tokens(tokens, seed), 2);
  request.tenant = tenant;
  request.priority = priority;
  return request;
}

TEST(Scheduler, AFloodTakesNeitherAnotherTenantsPlaceInTheQueueNorItsTurn) {
  SchedulerOptions options = ToyOptions(100);
  options.max_running = 1;
  options.max_waiting = 4;
  options.has_store = false;
  Rig rig(options);
  for (uint32_t seed = 1; seed <= 6; ++seed) rig.Add(From("flood", 10, seed, -9));
  for (uint32_t seed = 7; seed <= 9; ++seed) rig.Add(From("other", 500, seed));
  GenerateRequest resumed = From("flood", 10, 10);
  resumed.generated = {1};
  resumed.was_accepted = true;
  rig.Add(resumed);
  rig.Drain();
  for (const RequestId id : {6, 9}) EXPECT_TRUE(absl::IsResourceExhausted(rig.streams[id].failure));
  std::erase_if(rig.finish_order, [&](RequestId id) { return !rig.streams[id].finished; });
  EXPECT_EQ(rig.finish_order, (std::vector<RequestId>{1, 7, 10, 8, 2, 3, 4, 5}));
}

TEST(Scheduler, TenantsThatSendRequestsSinglyDoNotStarveOneWithABacklog) {
  SchedulerOptions options = ToyOptions(100);
  options.max_running = 1;
  options.has_store = false;
  Rig rig(options);
  std::map<const char*, RequestId> singles;
  for (const char* tenant : {"a", "b"}) singles[tenant] = rig.Add(From(tenant, 10, 1));
  RequestId last = 0;
  for (int i = 0; i < 5; ++i) last = rig.Add(From("c", 10, 1));
  for (int step = 0; step < 2 * 3 * 5; ++step) {
    rig.EndStep();
    for (auto& [tenant, id] : singles) {
      if (rig.streams[id].ended()) id = rig.Add(From(tenant, 10, 1));
    }
  }
  EXPECT_TRUE(rig.streams[last].ended());
}

TEST(Scheduler, TheTenantThatHasMostIsPreemptedWhateverItsPriority) {
  SchedulerOptions options = ToyOptions(9);
  options.has_store = false;
  Rig rig(options);
  const auto add = [&](GenerateRequest request) {
    request.sampling.max_tokens = 3 * kB;
    return rig.Add(request);
  };
  for (uint32_t seed = 1; seed <= 3; ++seed) add(From("flood", 10, seed, -9));
  const RequestId other = add(From("other", 10, 4));
  for (int step = 0; step < 3 * kB + 2; ++step) rig.EndStep();
  EXPECT_GT(rig.Load().preemptions, 0);
  EXPECT_TRUE(rig.streams[other].ended());
}

TEST(Scheduler, EveryMomentIsChargedToOneUse) {
  Rig rig(ToyOptions(6));
  const absl::Time start = rig.now;
  const Usage cold = rig.Run(From("a", 4 * kB, 1)).finished->usage;
  EXPECT_NEAR(cold.device.prefill_s, 0.01 + 0.001 * 4 * kB, 1e-6);
  EXPECT_NEAR(cold.device.decode_s, 0.011, 1e-6);
  rig.Run(From("b", 5 * kB, 2));
  rig.now += absl::Seconds(5);

  const RequestId again = rig.Add(From("a", 4 * kB + 1, 1));
  rig.EndLookup();
  rig.now += absl::Seconds(2);
  const DeviceTotals& totals = rig.scheduler.Account(rig.now);
  rig.Drain();
  EXPECT_NEAR(rig.streams[again].finished->usage.device.restore_s, 2, 1e-6);
  EXPECT_NEAR(totals.idle_s, 5, 1e-6);
  const RequestId cancelled = rig.Add(From("c", 10, 3));
  rig.Cancel(cancelled);
  rig.Drain();
  EXPECT_NEAR(rig.streams[cancelled].finished->usage.device.prefill_s, 0.02, 2e-3);
  EXPECT_NEAR(totals.by_tenant.at("c").prefill_s, 0.02, 1e-6);
  double all_s = rig.scheduler.Account(rig.now).idle_s;
  for (const auto& [tenant, time] : totals.by_tenant) all_s += time.total_s();
  EXPECT_NEAR(all_s, absl::ToDoubleSeconds(rig.now - start), 1e-6);
}

TEST(Scheduler, TenantsTakeTurnsAtPrefill) {
  SchedulerOptions options = ToyOptions(100);
  options.max_step_tokens = kB;
  options.has_store = false;
  Rig rig(options);
  for (uint32_t seed = 1; seed <= 3; ++seed) rig.Add(From("flood", 10 * kB, seed, -9));
  const RequestId other = rig.Add(From("other", 3 * kB, 4));
  rig.Drain();
  EXPECT_EQ(rig.finish_order.front(), other);
}

TEST(Scheduler, AStepIsStuckOnlyLongAfterItShouldHaveEnded) {
  SchedulerOptions options = ToyOptions(100);
  options.has_store = false;
  Rig rig(options);
  rig.Run(Request(Tokens(500, 1), 20));
  EXPECT_EQ(rig.scheduler.step_deadline(), absl::InfiniteFuture());
  rig.Add(Request(Tokens(10, 2), 1));
  EXPECT_EQ(rig.scheduler.step_deadline() - rig.now, options.step_timeout);
  rig.Drain();
  rig.Add(Request(Tokens(2000, 3), 1));  // Two seconds of work.
  EXPECT_NEAR(absl::ToDoubleSeconds(rig.scheduler.step_deadline() - rig.now), 40, 2);
}

TEST(Scheduler, BadTokensAreRefusedByName) {
  Rig rig(ToyOptions(200));
  EXPECT_TRUE(FailsWith(rig.Run(Request({}, 1)).failure, "no tokens"));
  EXPECT_TRUE(FailsWith(rig.Run(Request({1, -1}, 1)).failure, "token id -1"));
  EXPECT_TRUE(FailsWith(rig.Run(Request(Tokens(8192, 1), 1)).failure, "context is 8192"));
  GenerateRequest request = Request({1}, 1);
  request.sampling.logit_bias = {{kToyVocab, 1}};
  EXPECT_TRUE(FailsWith(rig.Run(request).failure, "token id 1000"));
}

TEST(Scheduler, AFailedStepFailsEveryRequestNowAndLater) {
  Rig rig(ToyOptions(8));
  rig.Add(Request(Tokens(10, 1), 5));
  rig.Add(Request(Tokens(100, 2), 5));
  rig.scheduler.OnStep(Internal("the device fell over"), rig.now);
  rig.Add(Request(Tokens(10, 3), 5));
  for (const auto& [id, stream] : rig.streams) EXPECT_TRUE(FailsWith(stream.failure, "fell over"));
  EXPECT_FALSE(rig.Load().ready);
  EXPECT_EQ(rig.Load().pinned_blocks, 0);
}

// Shared prefixes, small pools, cancellations and lost blocks, with everything ending in any order.
void RunAtRandom(SchedulerOptions options, uint32_t seed, int64_t& preemptions) {
  std::mt19937 random(seed);
  const auto below = [&](size_t bound) { return static_cast<int>(random() % bound); };
  options.blocks = 6 + below(10);
  options.max_step_tokens = 1 + below(300);
  options.max_running = 1 + below(8);
  options.has_store = below(4) > 0;
  Rig rig(options);
  for (int turn = 0; turn < 1500; ++turn) {
    const int action = below(100);
    if (action < 2) {
      const int tokens = below(2) == 0 ? kB * (1 + below(4)) : 1 + below(size_t{4} * kB);
      GenerateRequest request = Request(Tokens(tokens, below(4)), 1 + below(300));
      request.priority = below(2);
      request.tenant = seed % 2 == 0 ? "" : std::to_string(below(3));
      if (below(8) == 0) request.constraint = ToyConstraint(request.prompt);
      rig.Add(request);
    } else if (action < 3) {
      rig.Cancel(1 + below(rig.streams.size() + 1));
    } else if (action < 4 && !rig.stored.empty()) {
      rig.stored.erase(std::next(rig.stored.begin(), below(rig.stored.size())));
    } else if (action < 10) {
      rig.EndLookup();
    } else if (action < 16) {
      rig.EndLoad(random());
    } else if (action < 22) {
      rig.EndStore(random());
    } else if (action < 40) {
      rig.EndMask(random());
    } else {
      rig.EndStep();
    }
  }
  rig.Drain();
  for (const auto& [id, stream] : rig.streams) {
    ASSERT_TRUE(stream.finished);
    ASSERT_EQ(stream.tokens, Answer(stream.prompt, stream.tokens.size()));
    if (stream.finished->reason != FinishReason::kCancelled) {
      ExpectAnswered(stream, stream.tokens.size());
    }
  }
  preemptions += rig.Load().preemptions;
}

TEST_P(Pipelined, EveryAnswerIsRightWhateverHappens) {
  int64_t preemptions = 0;
  for (uint32_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RunAtRandom(Options(0), seed, preemptions);
  }
  EXPECT_GT(preemptions, 20);
}

}  // namespace
}  // namespace rekindle
