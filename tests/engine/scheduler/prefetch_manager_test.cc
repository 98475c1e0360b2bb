#include <gtest/gtest.h>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {
namespace {

TEST(PrefetchManager, AWaitingRequestsPrefixIsPrefetchedAndLoadsRunBesideSteps) {
  SchedulerOptions options = ToyOptions(20);
  options.max_running = 2;
  options.host_blocks = 100;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(4 * kBlock, 2), Tokens(3 * kBlock, 3)});
  const RequestId decoding = rig.Add(Request(Tokens(10, 1), 20));
  rig.Add(Request(Tokens(4 * kBlock + 1, 2), 5));
  rig.Add(Request(Tokens(3 * kBlock + 1, 3), 5));
  while (rig.EndLookup()) continue;
  EXPECT_EQ(rig.loads.size(), 4);
  EXPECT_EQ(rig.prefetched_blocks, 3);
  while (rig.EndStep()) continue;
  ExpectAnswered(rig.streams[decoding], 20);
}

TEST(PrefetchManager, APrefixThatWasPrefetchedIsLoadedThoughTheDiskHasSinceJammed) {
  SchedulerOptions options = ToyOptions(20);
  options.max_running = 1;
  options.host_blocks = 100;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(4 * kBlock, 2)});
  rig.Add(Request(Tokens(10, 1), 20));
  const RequestId id = rig.Add(Request(Tokens(4 * kBlock + 1, 2), 5));
  while (rig.EndLookup()) continue;
  rig.links[Tier::kNvme] = {.bytes_per_s = 1e6, .queued_bytes = 10'000'000};
  rig.Drain();
  EXPECT_EQ(CachedTokens(rig.streams[id]), 4 * kBlock);
}

TEST(PrefetchManager, TheEndOfAPrefetchLetsTheNextRequestIn) {
  SchedulerOptions options = ToyOptions(8);
  options.max_running = 1;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(kBlock, 1)});
  GenerateRequest prefetch = Request(Tokens(kBlock + 1, 1), 5);
  prefetch.prefetch_only = true;
  rig.Add(prefetch);
  rig.EndLookup();
  ExpectAnswered(rig.Run(Request(Tokens(10, 2), 1)), 1);
}

TEST(PrefetchManager, APrefetchLoadsAndComputesNothing) {
  Rig rig(ToyOptions(8));
  rig.stored = StoreOf({Tokens(3 * kBlock, 1)});
  GenerateRequest request = Request(Tokens(4 * kBlock, 1), 5);
  request.prefetch_only = true;
  EXPECT_EQ(CachedTokens(rig.Run(request)), 3 * kBlock);
  EXPECT_EQ(rig.tokens_computed, 0);
  const Stream& real = rig.Run(Request(Tokens(4 * kBlock, 1), 5));
  EXPECT_EQ(real.finished.value().usage.cached_tokens[Tier::kDevice], 3 * kBlock);
}

TEST(PrefetchManager, APrefetchOnABusyEngineGoesToTheHostTierAndEndsAtOnce) {
  SchedulerOptions options = ToyOptions(20);
  options.max_running = 1;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(3 * kBlock, 1)});
  rig.Add(Request(Tokens(10, 2), 50));
  GenerateRequest request = Request(Tokens(4 * kBlock, 1), 5);
  request.prefetch_only = true;
  const RequestId prefetch = rig.Add(request);
  rig.EndLookup();
  EXPECT_EQ(CachedTokens(rig.streams[prefetch]), 3 * kBlock);
  EXPECT_EQ(rig.prefetched_blocks, 3);
  EXPECT_TRUE(rig.loads.empty());
}

TEST(PrefetchManager, PrefetchesTakeNoPlaceInTheQueueAndGiveWayToTheirRequest) {
  SchedulerOptions options = ToyOptions(60);
  options.max_running = 2;
  options.max_waiting = 1;
  Rig rig(options);
  rig.stored = StoreOf({Tokens(20 * kBlock, 1)});
  GenerateRequest request = Request(Tokens(20 * kBlock + 1, 1), 5);
  request.prefetch_only = true;
  for (int i = 0; i < 10; ++i) rig.Add(request);
  EXPECT_EQ(rig.DescribeLoad().waiting, 0);
  EXPECT_EQ(rig.DescribeLoad().backlog_s, 0);
  while (rig.EndLookup()) continue;
  EXPECT_EQ(rig.loads.size(), 4);

  const RequestId real = rig.Add(Request(Tokens(20 * kBlock + 1, 1), 5));
  rig.EndLookup();
  EXPECT_GE(rig.loads.size(), 20);
  rig.Drain();
  ExpectAnswered(rig.streams[real], 5);
  EXPECT_EQ(rig.DescribeLoad().waiting, 0);
}

TEST(PrefetchManager, APrefetchOfAnUnknownPromptEvictsNothing) {
  Rig rig(ToyOptions(8));
  rig.Run(Request(Tokens(6 * kBlock + 1, 1), 1));
  GenerateRequest request = Request(Tokens(7 * kBlock, 2), 5);
  request.prefetch_only = true;
  EXPECT_EQ(CachedTokens(rig.Run(request)), 0);
  const Stream& again = rig.Run(Request(Tokens(6 * kBlock + 1, 1), 1));
  EXPECT_EQ(again.finished.value().usage.cached_tokens[Tier::kDevice], 6 * kBlock);
}

}  // namespace
}  // namespace rekindle
