#include <gtest/gtest.h>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {
namespace {

TEST_P(Pipelined, TwoRequestsThatRestoreFourAndNeedEightBothFinishInAPoolOfTen) {
  for (const int prompt_tokens : {4 * kBlock + 1, 7 * kBlock + 1}) {
    Rig rig(Options(10));
    rig.stored = StoreOf({Tokens(4 * kBlock, 1), Tokens(4 * kBlock, 2)});
    const int answer = 8 * kBlock - prompt_tokens;
    for (const uint32_t seed : {1, 2}) rig.Add(Request(Tokens(prompt_tokens, seed), answer));
    rig.Drain();
    for (const auto& [id, stream] : rig.streams) {
      ExpectAnswered(stream, answer);
      EXPECT_EQ(stream.finished->usage.cached_tokens[Tier::kNvme], 4 * kBlock);
    }
  }
}

TEST_P(Pipelined, APromptThatDoesNotFitYetWaitsAndIsComputedOnce) {
  Rig rig(Options(10));
  rig.Add(Request(Tokens(6 * kBlock + 1, 1), 100));
  rig.EndLookup();
  ASSERT_EQ(rig.DescribeLoad().pinned_blocks, 7);
  rig.Add(Request(Tokens(7 * kBlock + 1, 2), 100));
  rig.Drain();
  for (const auto& [id, stream] : rig.streams) ExpectAnswered(stream, 100);
  EXPECT_EQ(rig.DescribeLoad().preemptions, 0);
  EXPECT_EQ(rig.tokens_computed, 13 * kBlock + 2 + 2 * 99);
}

TEST(RunningSet, ARequestThatNeedsFiveBlocksStartsOnTheThreeThatAreFree) {
  SchedulerOptions options = ToyOptions(6);
  options.has_store = false;
  Rig rig(options);
  const RequestId first = rig.Add(Request(Tokens(2 * kBlock + 1, 1), 20));
  const RequestId second = rig.Add(Request(Tokens(4 * kBlock + 1, 2), 20));
  while (rig.streams[first].tokens.size() < 10) rig.EndStep();
  EXPECT_EQ(rig.tokens_computed, 2 * kBlock + 1 + 10 + 3 * kBlock);
  rig.Drain();
  ExpectAnswered(rig.streams[second], 20);
  EXPECT_EQ(rig.DescribeLoad().preemptions, 0);
}

}  // namespace
}  // namespace rekindle
