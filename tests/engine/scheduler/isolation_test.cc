// One tenant's requests beside another's flood. Times are those of the rig's toy model.
#include <gtest/gtest.h>

#include "tests/engine/scheduler/rig.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

constexpr int kB = kBlockTokens;

class Isolation : public testing::TestWithParam<int> {
 protected:
  static SchedulerOptions Options(int blocks) {
    SchedulerOptions options = ToyOptions(blocks);
    options.pipeline_depth = GetParam();
    return options;
  }

  RequestId Add(Rig& rig, const char* tenant, int prompt_tokens, int max_tokens) {
    GenerateRequest request = Request(Tokens(prompt_tokens, ++seed_), max_tokens);
    request.tenant = tenant;
    return rig.Add(request);
  }

  static bool Advance(Rig& rig) {
    return rig.EndLookup() || rig.EndLoad() || rig.EndStore() || rig.EndStep();
  }

  // Returns how long a short request of the tenant takes.
  absl::Duration TenTokens(Rig& rig, const char* tenant) {
    const absl::Time start = rig.now;
    const Stream& stream = rig.streams[Add(rig, tenant, 10, 10)];
    while (!stream.ended() && Advance(rig)) continue;
    EXPECT_EQ(stream.tokens, Answer(stream.prompt, 10));
    return rig.now - start;
  }

  static void ExpectAllRight(Rig& rig) {
    rig.Drain();
    for (const auto& [id, stream] : rig.streams) {
      ASSERT_TRUE(stream.finished) << stream.failure;
      EXPECT_EQ(stream.tokens, Answer(stream.prompt, stream.tokens.size()));
    }
  }

 private:
  uint32_t seed_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Depth, Isolation, testing::Values(1, 2));

TEST_P(Isolation, AFloodThatHasEveryPlaceGivesOneUpAndTakesABoundedPartOfEachStep) {
  Rig rig(Options(600));
  const absl::Duration alone = TenTokens(rig, "other");
  for (int i = 0; i < 300; ++i) Add(rig, "flood", 10, 60);
  for (int i = 0; i < 30; ++i) Advance(rig);
  ASSERT_EQ(rig.Load().running, 256);
  EXPECT_LT(TenTokens(rig, "other"), 8 * alone);
  EXPECT_EQ(rig.Load().preemptions, 1);
  ExpectAllRight(rig);
}

TEST_P(Isolation, AFloodOfLongPromptsTakesABoundedPartOfEachStep) {
  Rig rig(Options(600));
  const absl::Duration alone = TenTokens(rig, "other");
  for (int i = 0; i < 4; ++i) Add(rig, "flood", 40 * kB, 1);
  for (int i = 0; i < 10; ++i) Advance(rig);
  EXPECT_LT(TenTokens(rig, "other"), 8 * alone);
}

TEST_P(Isolation, TwoFloodsShareThePlacesEvenlyWithoutThrashing) {
  SchedulerOptions options = Options(200);
  options.max_running = 8;
  Rig rig(options);
  for (const char* tenant : {"first", "second"}) {
    for (int i = 0; i < 8; ++i) Add(rig, tenant, 10, 100);
    for (int i = 0; i < 20; ++i) Advance(rig);
  }
  EXPECT_EQ(rig.Load().preemptions, 4);
  for (const RequestId id : {9, 12}) EXPECT_FALSE(rig.streams[id].tokens.empty());
  EXPECT_TRUE(rig.streams[13].tokens.empty());
  ExpectAllRight(rig);
  EXPECT_EQ(rig.Load().preemptions, 4);
}

TEST_P(Isolation, AFloodThatHasEveryBlockGivesUpEnough) {
  Rig rig(Options(40));
  for (int i = 0; i < 8; ++i) Add(rig, "flood", 8 * kB, 8 * kB);
  while (rig.streams[1].tokens.size() < 10) Advance(rig);
  const RequestId other = Add(rig, "other", 15 * kB, 1);
  while (!rig.streams[other].ended()) Advance(rig);
  EXPECT_EQ(rig.finish_order, std::vector{other});
  ExpectAllRight(rig);
}

TEST_P(Isolation, OneRequestThatHasEveryBlockMakesWayAndStillEnds) {
  Rig rig(Options(20));
  const RequestId large = Add(rig, "large", 19 * kB - 40, 100);
  while (rig.streams[large].tokens.empty()) Advance(rig);
  const RequestId other = Add(rig, "other", 3 * kB, 5);
  while (!rig.streams[other].ended()) Advance(rig);
  EXPECT_FALSE(rig.streams[large].ended());
  for (int i = 0; i < 20 && !rig.streams[large].ended(); ++i) {
    const RequestId next = Add(rig, "other", 3 * kB, 5);
    while (!rig.streams[next].ended()) Advance(rig);
  }
  EXPECT_TRUE(rig.streams[large].ended());
  ExpectAllRight(rig);
}

TEST_P(Isolation, ASmallRequestPassesAnotherTenantsThatCannotFitYet) {
  Rig rig(Options(20));
  Add(rig, "running", 8 * kB, 2 * kB);
  while (rig.streams[1].tokens.empty()) Advance(rig);
  Add(rig, "waiting", 17 * kB, 1);
  for (int i = 0; i < 30; ++i) Advance(rig);
  TenTokens(rig, "small");
  EXPECT_EQ(rig.finish_order, std::vector<RequestId>{3});
  ExpectAllRight(rig);
}

TEST_P(Isolation, AMaskThatNeverComesHoldsUpOnlyItsOwnRequest) {
  Rig rig(Options(20));
  const absl::Duration alone = TenTokens(rig, "other");
  GenerateRequest request = Request(Tokens(kB, 99), 5);
  request.tenant = "costly";
  request.constraint = ToyConstraint(request.prompt);
  const RequestId costly = rig.Add(request);
  while (Advance(rig)) continue;
  ASSERT_EQ(rig.masks.size(), 1);
  EXPECT_EQ(TenTokens(rig, "other"), alone);
  EXPECT_TRUE(rig.streams[costly].tokens.empty());
  ExpectAllRight(rig);
  EXPECT_EQ(rig.streams[costly].tokens.size(), 5);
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

}  // namespace
}  // namespace rekindle
