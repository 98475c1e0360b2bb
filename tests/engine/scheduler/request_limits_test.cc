#include <gtest/gtest.h>

#include "tests/engine/scheduler/rig.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

TEST_P(Pipelined, APromptThatNeverFitsThePoolIsRefusedAtOnce) {
  Rig rig(Options(4));
  const RequestId large = rig.Add(Request(Tokens(4 * kBlock, 1), 1));
  EXPECT_FALSE(rig.streams[large].accepted);
  EXPECT_TRUE(FailsWith(rig.streams[large].failure, "KV memory holds 256"));
  ExpectAnswered(rig.Run(Request(Tokens(4 * kBlock - 1, 2), 1)), 1);
}

TEST_P(Pipelined, AnAnswerEndsWhereThePoolDoes) {
  Rig rig(Options(2));
  const Stream& stream = rig.Run(Request(Tokens(10, 1), 1000));
  ExpectAnswered(stream, 2 * kBlock - 10);
  EXPECT_EQ(stream.finished->reason, FinishReason::kLength);
}

TEST(RequestLimits, BadTokensAreRefusedByName) {
  Rig rig(ToyOptions(200));
  EXPECT_TRUE(FailsWith(rig.Run(Request({}, 1)).failure, "no tokens"));
  EXPECT_TRUE(FailsWith(rig.Run(Request({1, -1}, 1)).failure, "token id -1"));
  EXPECT_TRUE(FailsWith(rig.Run(Request(Tokens(8192, 1), 1)).failure, "context is 8192"));
  GenerateRequest request = Request({1}, 1);
  request.sampling.logit_bias = {{kToyVocab, 1}};
  EXPECT_TRUE(FailsWith(rig.Run(request).failure, "token id 1000"));
}

}  // namespace
}  // namespace rekindle
