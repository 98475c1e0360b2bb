#include <gtest/gtest.h>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {
namespace {

TEST_P(Pipelined, PreemptedRequestsCountNoHitsOnTheirOwnBlocks) {
  for (const bool has_store : {false, true}) {
    SchedulerOptions options = Options(12);
    options.has_store = has_store;
    Rig rig(options);
    for (const uint32_t seed : {1, 2, 3})
      rig.Add(Request(Tokens(2 * kBlock + 5, seed), 6 * kBlock));
    rig.Drain();
    EXPECT_GT(rig.DescribeLoad().preemptions, 0);
    EXPECT_LE(rig.DescribeLoad().preemptions, 4);
    for (const auto& [id, stream] : rig.streams) {
      ExpectAnswered(stream, size_t{6} * kBlock);
      EXPECT_EQ(CachedTokens(stream), 0);
    }
  }
}

TEST(Preemption, TheTenantThatHasMostIsPreemptedWhateverItsPriority) {
  SchedulerOptions options = ToyOptions(9);
  options.has_store = false;
  Rig rig(options);
  const auto add = [&](GenerateRequest request) {
    request.sampling.max_tokens = 3 * kBlock;
    return rig.Add(request);
  };
  for (uint32_t seed = 1; seed <= 3; ++seed) add(TenantRequest("flood", 10, seed, -9));
  const RequestId other = add(TenantRequest("other", 10, 4));
  for (int step = 0; step < 3 * kBlock + 2; ++step) rig.EndStep();
  EXPECT_GT(rig.DescribeLoad().preemptions, 0);
  EXPECT_TRUE(rig.streams[other].ended());
}

}  // namespace
}  // namespace rekindle
