// Tests conversations whose clients rewrite the end of each prompt.
#include <gmock/gmock.h>

#include "tests/engine/scheduler/grouped.h"

namespace rekindle {
namespace {

// Returns the first `blocks` blocks of a conversation, and then a reminder that no other turn has.
std::vector<Token> WithReminder(int blocks, int reminder_tokens) {
  return Join(Tokens(blocks * kBlock, 1), Tokens(reminder_tokens, 100 + blocks));
}

TEST_P(Checkpointed, AClientThatRewritesItsPromptsEndsGetsOneCheckpointBeforeThem) {
  Rig rig(Options(400));
  for (int turn = 1; turn <= 8; ++turn) {
    SCOPED_TRACE(turn);
    const int hit = HitOf(rig, WithReminder(10 * turn, 4 * kBlock + 20));
    if (turn < 3) continue;
    // The checkpoint is at most one block earlier than it has to be.
    EXPECT_GE(hit, (10 * (turn - 1) - 1) * kBlock);
    if (turn < 5) continue;
    // By now the answer gets no checkpoint either.
    EXPECT_THAT(rig.touches.back().checkpoints, testing::ElementsAre(hit / kBlock, 10 * turn - 1));
  }
}

TEST_P(Checkpointed, ANewConversationIsExpectedToRewriteOnlyIfItsOwnTenantsDo) {
  Rig rig(Options(400));
  for (int turn = 1; turn <= 10; ++turn) HitOf(rig, WithReminder(10 * turn, 4 * kBlock + 20));
  for (const std::string tenant : {"", "other"}) {
    GenerateRequest request = Request(Tokens(20 * kBlock + 20, 2), 1);
    request.tenant = tenant;
    rig.Run(request);
    const std::vector<int> expected = tenant.empty() ? std::vector{15, 20} : std::vector{20};
    EXPECT_EQ(rig.touches.back().checkpoints, expected);
  }
}

TEST_P(Checkpointed, AStreamOfARewritingClientThatIsCancelledStillStoresItsLastBlock) {
  Rig rig(Options(400));
  for (int turn = 1; turn <= 6; ++turn) HitOf(rig, WithReminder(10 * turn, 4 * kBlock + 20));
  const RequestId id = rig.Add(Request(WithReminder(70, 4 * kBlock + 20), 1000));
  rig.EndLookup();
  while (rig.streams[id].tokens.size() < kBlock) rig.EndStep();
  rig.Cancel(id);
  rig.Drain();
  EXPECT_EQ(HitAfterRestart(Options(400), rig.stored, NextTurn(rig.streams[id])), 75 * kBlock);
}

TEST_P(Checkpointed, AClientThatStopsRewritingHitsItsAnswersAtOnceAndItsPromptsSoon) {
  Rig rig(Options(400));
  for (int turn = 1; turn <= 6; ++turn) HitOf(rig, WithReminder(10 * turn, 4 * kBlock + 20));
  std::vector<Token> prompt = Tokens(70 * kBlock + 20, 1);
  const Stream* stream = &rig.Run(Request(prompt, kBlock));
  for (int turn = 0; turn < 3; ++turn) {
    prompt = NextTurn(*stream, 3 * kBlock);
    stream = &rig.Run(Request(prompt, kBlock));
    EXPECT_EQ(CachedTokens(*stream), (71 + 4 * turn) * kBlock);
  }
  EXPECT_EQ(HitAfterRestart(Options(400), rig.stored, prompt), 82 * kBlock);
}

TEST_P(Checkpointed, ConversationsThatShareAShortSystemPromptAreNotTakenForRewrites) {
  Rig rig(Options(400));
  for (uint32_t seed = 2; seed < 8; ++seed) {
    const std::vector<Token> prompt = Join(Tokens(6 * kBlock, 1), Tokens(5 * kBlock + 20, seed));
    const int hit = HitOf(rig, prompt);
    if (seed > 3) {
      EXPECT_EQ(hit, 6 * kBlock);
      EXPECT_THAT(rig.touches.back().checkpoints, testing::ElementsAre(6, 11));
    }
    EXPECT_EQ(HitAfterRestart(Options(), rig.stored, prompt), 11 * kBlock);
  }
}

}  // namespace
}  // namespace rekindle
