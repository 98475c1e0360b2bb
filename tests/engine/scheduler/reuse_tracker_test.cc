#include <gtest/gtest.h>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {
namespace {

TEST(ReuseTracker, UnderARhythmAdaptiveEvictionKeepsWhatLruLoses) {
  for (const EvictionMode eviction : {EvictionMode::kLru, EvictionMode::kAdaptive}) {
    SchedulerOptions options = ToyOptions(13);
    options.has_store = false;
    options.reuse.eviction = eviction;
    Rig rig(options);
    int cached = 0;
    for (int i = 0; i < 640; ++i) {
      rig.now += absl::Seconds(3);
      const Stream& stream = rig.Run(Request(Tokens(2 * kBlock + 1, i % 8), 1));
      ExpectAnswered(stream, 1);
      if (i >= 600) cached += CachedTokens(stream);
    }
    const double share = cached / (40.0 * 2 * kBlock);
    EXPECT_TRUE(eviction == EvictionMode::kLru ? share == 0 : share > 0.5) << share;
  }
}

TEST(ReuseTracker, AChainIsEvictedFromItsEnd) {
  SchedulerOptions options = ToyOptions(6);
  options.has_store = false;
  Rig rig(options);
  rig.Run(Request(Tokens(4 * kBlock + 1, 1), 1));
  rig.Run(Request(Tokens(2 * kBlock + 1, 2), 1));
  EXPECT_EQ(CachedTokens(rig.Run(Request(Tokens(3 * kBlock + 1, 1), 1))), 3 * kBlock);
}

}  // namespace
}  // namespace rekindle
