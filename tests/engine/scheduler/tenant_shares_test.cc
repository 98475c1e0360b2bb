#include <gtest/gtest.h>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {
namespace {

TEST(TenantShares, AFloodTakesNeitherAnotherTenantsPlaceInTheQueueNorItsTurn) {
  SchedulerOptions options = ToyOptions(100);
  options.max_running = 1;
  options.max_waiting = 4;
  options.has_store = false;
  Rig rig(options);
  for (uint32_t seed = 1; seed <= 6; ++seed) rig.Add(TenantRequest("flood", 10, seed, -9));
  for (uint32_t seed = 7; seed <= 9; ++seed) rig.Add(TenantRequest("other", 500, seed));
  GenerateRequest resumed = TenantRequest("flood", 10, 10);
  resumed.generated = {1};
  resumed.was_accepted = true;
  rig.Add(resumed);
  rig.Drain();
  for (const RequestId id : {6, 9}) EXPECT_TRUE(absl::IsResourceExhausted(rig.streams[id].failure));
  std::erase_if(rig.finish_order, [&](RequestId id) { return !rig.streams[id].finished; });
  EXPECT_EQ(rig.finish_order, (std::vector<RequestId>{1, 7, 10, 8, 2, 3, 4, 5}));
}

TEST(TenantShares, TenantsThatSendRequestsSinglyDoNotStarveOneWithABacklog) {
  SchedulerOptions options = ToyOptions(100);
  options.max_running = 1;
  options.has_store = false;
  Rig rig(options);
  std::map<const char*, RequestId> singles;
  for (const char* tenant : {"a", "b"}) singles[tenant] = rig.Add(TenantRequest(tenant, 10, 1));
  RequestId last = 0;
  for (int i = 0; i < 5; ++i) last = rig.Add(TenantRequest("c", 10, 1));
  for (int step = 0; step < 2 * 3 * 5; ++step) {
    rig.EndStep();
    for (auto& [tenant, id] : singles) {
      if (rig.streams[id].ended()) id = rig.Add(TenantRequest(tenant, 10, 1));
    }
  }
  EXPECT_TRUE(rig.streams[last].ended());
}

// Runs one tenant's requests beside another's flood. Times are those of the rig's toy model.
class Isolation : public Pipelined {
 protected:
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

TEST_P(Isolation, AFloodThatHasEverySlotGivesOneUpAndTakesABoundedPartOfEachStep) {
  Rig rig(Options(600));
  const absl::Duration alone = TenTokens(rig, "other");
  for (int i = 0; i < 300; ++i) Add(rig, "flood", 10, 60);
  for (int i = 0; i < 30; ++i) Advance(rig);
  ASSERT_EQ(rig.DescribeLoad().running, 256);
  EXPECT_LT(TenTokens(rig, "other"), 8 * alone);
  EXPECT_EQ(rig.DescribeLoad().preemptions, 1);
  ExpectAllRight(rig);
}

TEST_P(Isolation, AFloodOfLongPromptsTakesABoundedPartOfEachStep) {
  Rig rig(Options(600));
  const absl::Duration alone = TenTokens(rig, "other");
  for (int i = 0; i < 4; ++i) Add(rig, "flood", 40 * kBlock, 1);
  for (int i = 0; i < 10; ++i) Advance(rig);
  EXPECT_LT(TenTokens(rig, "other"), 8 * alone);
}

TEST_P(Isolation, TwoFloodsShareTheSlotsEvenlyWithoutThrashing) {
  SchedulerOptions options = Options(200);
  options.max_running = 8;
  Rig rig(options);
  for (const char* tenant : {"first", "second"}) {
    for (int i = 0; i < 8; ++i) Add(rig, tenant, 10, 100);
    for (int i = 0; i < 20; ++i) Advance(rig);
  }
  EXPECT_EQ(rig.DescribeLoad().preemptions, 4);
  for (const RequestId id : {9, 12}) EXPECT_FALSE(rig.streams[id].tokens.empty());
  EXPECT_TRUE(rig.streams[13].tokens.empty());
  ExpectAllRight(rig);
  EXPECT_EQ(rig.DescribeLoad().preemptions, 4);
}

TEST_P(Isolation, AFloodThatHasEveryBlockGivesUpEnough) {
  Rig rig(Options(40));
  for (int i = 0; i < 8; ++i) Add(rig, "flood", 8 * kBlock, 8 * kBlock);
  while (rig.streams[1].tokens.size() < 10) Advance(rig);
  const RequestId other = Add(rig, "other", 15 * kBlock, 1);
  while (!rig.streams[other].ended()) Advance(rig);
  EXPECT_EQ(rig.finish_order, std::vector{other});
  ExpectAllRight(rig);
}

TEST_P(Isolation, OneRequestThatHasEveryBlockMakesWayAndStillEnds) {
  Rig rig(Options(20));
  const RequestId large = Add(rig, "large", 19 * kBlock - 40, 100);
  while (rig.streams[large].tokens.empty()) Advance(rig);
  const RequestId other = Add(rig, "other", 3 * kBlock, 5);
  while (!rig.streams[other].ended()) Advance(rig);
  EXPECT_FALSE(rig.streams[large].ended());
  for (int i = 0; i < 20 && !rig.streams[large].ended(); ++i) {
    const RequestId next = Add(rig, "other", 3 * kBlock, 5);
    while (!rig.streams[next].ended()) Advance(rig);
  }
  EXPECT_TRUE(rig.streams[large].ended());
  ExpectAllRight(rig);
}

TEST_P(Isolation, ASmallRequestPassesAnotherTenantsThatCannotFitYet) {
  Rig rig(Options(20));
  Add(rig, "running", 8 * kBlock, 2 * kBlock);
  while (rig.streams[1].tokens.empty()) Advance(rig);
  Add(rig, "waiting", 17 * kBlock, 1);
  for (int i = 0; i < 30; ++i) Advance(rig);
  TenTokens(rig, "small");
  EXPECT_EQ(rig.finish_order, std::vector<RequestId>{3});
  ExpectAllRight(rig);
}

TEST_P(Isolation, AMaskThatNeverComesHoldsUpOnlyItsOwnRequest) {
  Rig rig(Options(20));
  const absl::Duration alone = TenTokens(rig, "other");
  GenerateRequest request = Request(Tokens(kBlock, 99), 5);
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

}  // namespace
}  // namespace rekindle
