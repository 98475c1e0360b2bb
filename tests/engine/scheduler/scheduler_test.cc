#include <gtest/gtest.h>

#include <random>

#include "tests/engine/scheduler/rig.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

TEST_P(Pipelined, TheLastSampledTokenHasNoKvSoItsBlockIsNoHit) {
  Rig rig(Options(8));
  std::vector<Token> text = Tokens(2 * kBlock - 10, 1);
  const Stream& first = rig.Run(Request(text, 10));
  text.insert(text.end(), first.tokens.begin(), first.tokens.end());
  text.push_back(7);
  const Stream& next = rig.Run(Request(text, 5));
  ExpectAnswered(next, 5);
  EXPECT_EQ(CachedTokens(next), kBlock);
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

TEST(Scheduler, TenantsAndSaltsShareNothing) {
  Rig rig(ToyOptions(20));
  const auto cached = [&](const char* tenant, const char* salt) {
    GenerateRequest request = Request(Tokens(2 * kBlock + 1, 1), 1);
    request.tenant = tenant;
    request.salt = salt;
    return CachedTokens(rig.Run(request));
  };
  EXPECT_EQ(cached("ab", "c"), 0);
  EXPECT_EQ(cached("a", "bc"), 0);
  EXPECT_EQ(cached("ab", "c"), 2 * kBlock);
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
  rig.Add(Request(Tokens(2000, 3), 1));  // This is two seconds of work.
  EXPECT_NEAR(absl::ToDoubleSeconds(rig.scheduler.step_deadline() - rig.now), 40, 2);
}

TEST(Scheduler, AFailedStepFailsEveryRequestNowAndLater) {
  Rig rig(ToyOptions(8));
  rig.Add(Request(Tokens(10, 1), 5));
  rig.Add(Request(Tokens(100, 2), 5));
  rig.scheduler.OnStep(Internal("the device fell over"), rig.now);
  rig.Add(Request(Tokens(10, 3), 5));
  for (const auto& [id, stream] : rig.streams) EXPECT_TRUE(FailsWith(stream.failure, "fell over"));
  EXPECT_FALSE(rig.DescribeLoad().ready);
  EXPECT_EQ(rig.DescribeLoad().pinned_blocks, 0);
}

TEST(Masks, AStepWaitsBrieflyForThoseOfItsStreams) {
  Rig rig(ToyOptions(20));
  rig.Add(Request(Tokens(10, 1), 50));
  GenerateRequest request = Request(Tokens(10, 2), 50);
  request.constraint = ToyConstraint(request.prompt);
  rig.Add(request);
  rig.EndMask();
  for (int i = 0; i < 2; ++i) rig.EndStep();
  ASSERT_TRUE(rig.plan_again);
  rig.EndMask();
  EXPECT_EQ(rig.steps_planned.back().slices.size(), 2);

  rig.EndStep();
  ASSERT_TRUE(rig.plan_again);
  EXPECT_LT(*rig.plan_again - rig.now, absl::Seconds(rig.step_time.fixed_s));
  rig.now = *rig.plan_again;
  rig.Plan();
  EXPECT_EQ(rig.steps_planned.back().slices.size(), 1);
  rig.EndStep();
  EXPECT_FALSE(rig.plan_again);
}

TEST(Masks, OneThatIsTooCostlyEndsItsRequestAlone) {
  Rig rig(ToyOptions(20));
  const RequestId plain = rig.Add(Request(Tokens(10, 1), 8));
  GenerateRequest request = Request(Tokens(10, 2), 8);
  request.constraint = ToyConstraint(request.prompt, /*fail_after=*/3);
  const Stream& costly = rig.Run(request);
  EXPECT_TRUE(absl::IsInvalidArgument(costly.failure) && FailsWith(costly.failure, "too costly"));
  EXPECT_EQ(costly.tokens.size(), 3);
  EXPECT_EQ(rig.streams[plain].tokens.size(), 8);
}

// Runs a random mix of shared prefixes, prefetches, cancellations and lost blocks on a small pool,
// and ends the operations in a random order.
void RunAtRandom(SchedulerOptions options, uint32_t seed, int64_t& preemptions) {
  std::mt19937 random(seed);
  const auto below = [&](size_t bound) { return static_cast<int>(random() % bound); };
  options.blocks = 6 + below(10);
  options.max_step_tokens = 1 + below(300);
  options.max_running = 1 + below(8);
  options.has_store = below(4) > 0;
  const int block = options.block_tokens;
  Rig rig(options);
  for (int turn = 0; turn < 1500; ++turn) {
    const int action = below(100);
    if (action < 2) {
      const int tokens = below(2) == 0 ? block * (1 + below(4)) : 1 + below(size_t{4} * block);
      GenerateRequest request = Request(Tokens(tokens, below(4)), 1 + below(300));
      request.priority = below(2);
      request.tenant = seed % 2 == 0 ? "" : std::to_string(below(3));
      if (below(8) == 0) request.constraint = ToyConstraint(request.prompt);
      request.prefetch_only = request.constraint == nullptr && below(8) == 0;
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
    if (stream.is_prefetch) {
      EXPECT_TRUE(stream.tokens.empty());
    } else if (stream.finished->reason != FinishReason::kCancelled) {
      ExpectAnswered(stream, stream.tokens.size());
    }
  }
  preemptions += rig.DescribeLoad().preemptions;
}

TEST_P(Pipelined, EveryAnswerIsRightWhateverHappens) {
  int64_t preemptions = 0;
  for (uint32_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RunAtRandom(Options(0), seed, preemptions);
  }
  EXPECT_GT(preemptions, 20);
}

TEST_P(Pipelined, TheBlockSizeDecidesWhatIsCachedAndChangesNoAnswer) {
  for (const int block_tokens : {16, 512}) {
    SchedulerOptions options = Options(100);
    options.block_tokens = block_tokens;
    Rig rig(options);
    rig.Run(Request(Tokens(1000, 1), 1));
    EXPECT_EQ(rig.DescribeLoad().block_tokens, block_tokens);
    EXPECT_EQ(rig.stored.size(), 1000 / block_tokens);
    EXPECT_EQ(CachedTokens(rig.Run(Request(Tokens(1000, 1), 1))), 1000 - 1000 % block_tokens);
    int64_t preemptions = 0;
    for (uint32_t seed = 0; seed < 20 && !HasFailure(); ++seed) {
      RunAtRandom(options, seed, preemptions);
    }
  }
}

}  // namespace
}  // namespace rekindle
