#include <gtest/gtest.h>

#include "tests/engine/scheduler/random_run.h"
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

TEST_P(Pipelined, EveryAnswerIsRightWhateverHappens) {
  RandomRunTotals totals;
  for (uint32_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RunAtRandom(Options(0), seed, totals);
  }
  EXPECT_GT(totals.preemptions, 20);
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
    RandomRunTotals totals;
    for (uint32_t seed = 0; seed < 20 && !HasFailure(); ++seed) {
      RunAtRandom(options, seed, totals);
    }
  }
}

}  // namespace
}  // namespace rekindle
