#include <gtest/gtest.h>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {
namespace {

TEST_P(Pipelined, BlocksOfACancelledLoadAreNotReusedUntilItEnds) {
  Rig rig(Options(6));
  rig.stored = StoreOf({Tokens(4 * kBlock, 1)});
  const RequestId loading = rig.Add(Request(Tokens(4 * kBlock + 1, 1), 5));
  rig.EndLookup();
  rig.Cancel(loading);
  EXPECT_EQ(rig.streams[loading].finished.value().reason, FinishReason::kCancelled);
  EXPECT_EQ(rig.DescribeLoad().pinned_blocks, 4);

  const RequestId next = rig.Add(Request(Tokens(3 * kBlock, 2), 5));
  while (rig.EndLookup() || rig.EndStep()) continue;
  EXPECT_TRUE(rig.streams[next].tokens.empty());
  rig.Drain();
  ExpectAnswered(rig.streams[next], 5);
}

TEST_P(Pipelined, BlocksBeingStoredAreNotReusedUntilThatEnds) {
  Rig rig(Options(5));
  rig.Add(Request(Tokens(4 * kBlock + 1, 1), 1));
  rig.Add(Request(Tokens(4 * kBlock + 1, 2), 1));
  while (rig.EndLookup() || rig.EndStep()) continue;
  EXPECT_EQ(rig.finish_order.size(), 1);
  rig.Drain();
  const Stream& again = rig.Run(Request(Tokens(4 * kBlock + 1, 1), 3));
  ExpectAnswered(again, 3);
  EXPECT_EQ(again.finished->usage.cached_tokens[Tier::kNvme], 4 * kBlock);
}

TEST_P(Pipelined, OnlyTheBlockThatALoadMissesIsComputed) {
  Rig rig(Options(8));
  rig.stored = StoreOf({Tokens(4 * kBlock, 1)});
  const RequestId id = rig.Add(Request(Tokens(4 * kBlock + 3, 1), 5));
  rig.EndLookup();
  rig.stored.erase(rig.loads.at(1).key);
  rig.Drain();
  ExpectAnswered(rig.streams[id], 5);
  EXPECT_EQ(CachedTokens(rig.streams[id]), 3 * kBlock);
}

TEST(TransferManager, AHotBlockThatTheStoreLostIsStoredAgain) {
  Rig rig(ToyOptions(8));
  rig.Run(Request(Tokens(2 * kBlock + 1, 1), 1));
  const auto stored = std::exchange(rig.stored, {});
  rig.Run(Request(Tokens(2 * kBlock + 1, 1), 1));
  EXPECT_EQ(rig.stored, stored);
}

TEST(TransferManager, ComputesWhenTheDiskIsSlower) {
  Rig rig(ToyOptions(8));
  rig.stored = StoreOf({Tokens(4 * kBlock, 1)});
  rig.links[Tier::kNvme] = {.bytes_per_s = 1e6, .queued_bytes = 10'000'000};
  const Stream& stream = rig.Run(Request(Tokens(4 * kBlock + 1, 1), 2));
  ExpectAnswered(stream, 2);
  EXPECT_EQ(CachedTokens(stream), 0);
}

TEST(TransferManager, ComputesTheFrontWhileASlowDiskLoadsTheBack) {
  Rig rig(ToyOptions(70));
  rig.stored = StoreOf({Tokens(60 * kBlock, 1)});
  // Loading a block takes half of the 64 ms that computing it does.
  rig.links[Tier::kNvme].bytes_per_s = 1000 / 0.0319;
  const RequestId id = rig.Add(Request(Tokens(60 * kBlock + 1, 1), 2));
  while (rig.EndLookup() || rig.EndStep()) continue;
  EXPECT_EQ(rig.tokens_computed, 20 * kBlock);
  EXPECT_FALSE(rig.loads.empty());
  rig.Drain();
  ExpectAnswered(rig.streams[id], 2);
  EXPECT_EQ(CachedTokens(rig.streams[id]), 40 * kBlock);
}

}  // namespace
}  // namespace rekindle
