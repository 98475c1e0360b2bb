#include <gtest/gtest.h>

#include <limits>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {
namespace {

TEST(WaitQueue, TheQueueGoesByPriorityCostAndTimeWaited) {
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

TEST(WaitQueue, AFullQueueRefuses) {
  SchedulerOptions options = ToyOptions(3);
  options.max_waiting = 1;
  options.has_store = false;
  Rig rig(options);
  for (const uint32_t seed : {1, 2, 3}) rig.Add(Request(Tokens(2 * kBlock, seed), 5));
  EXPECT_TRUE(rig.DescribeLoad().queue_full);
  rig.Drain();
  ExpectAnswered(rig.streams[2], 5);
  EXPECT_TRUE(absl::IsResourceExhausted(rig.streams[3].failure));
}

TEST(WaitQueue, TheLowestPriorityIsServedUnderAFloodOfOthers) {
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

TEST(WaitQueue, ARequestThatWaitedForItsPrefixIsRankedByWhatIsLeft) {
  SchedulerOptions options = ToyOptions(200);
  options.max_step_tokens = kBlock;
  options.has_store = false;
  Rig rig(options);
  const RequestId first = rig.Add(Request(Tokens(40 * kBlock + 1, 1), 1));
  const RequestId sharing = rig.Add(Request(Tokens(41 * kBlock, 1), 1));
  while (rig.tokens_computed < 38 * kBlock) rig.EndStep();
  const RequestId cold = rig.Add(Request(Tokens(20 * kBlock, 2), 1));
  rig.Drain();
  EXPECT_EQ(rig.finish_order, std::vector({first, sharing, cold}));
}

TEST(WaitQueue, NoNewRequestTakesThePlaceOfAPreemptedStreamThatIsBeingLookedUp) {
  SchedulerOptions options = ToyOptions(8);
  options.max_running = 2;
  Rig rig(options);
  rig.Add(Request(Tokens(10, 1), 6 * kBlock));
  rig.Add(Request(Tokens(10, 2), 6 * kBlock));
  const RequestId newcomer = rig.Add(Request(Tokens(10, 3), 1));
  while (rig.DescribeLoad().preemptions == 0) ASSERT_TRUE(rig.EndStore() || rig.EndStep());
  for (int i = 0; i < 3; ++i) rig.EndStep();
  EXPECT_FALSE(rig.streams[newcomer].ended());
  rig.Drain();
  ExpectAnswered(rig.streams[newcomer], 1);
}

TEST_P(Pipelined, RequestsWithOnePrefixComputeItOnce) {
  Rig rig(Options(40));
  for (int i = 0; i < 4; ++i) rig.Add(Request(Tokens(5 * kBlock + 1 + i, 1), 1));
  rig.Drain();
  for (const auto& [id, stream] : rig.streams) ExpectAnswered(stream, 1);
  EXPECT_EQ(rig.tokens_computed, 5 * kBlock + 1 + 2 + 3 + 4);
}

}  // namespace
}  // namespace rekindle
