#include "agent/cache/tiers/eviction_policy.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/agent/cache/modelled_node.h"

namespace rekindle {
namespace {

TEST(LruPolicyTest, AlwaysGivesTheOldestBlockWithoutPins) {
  std::mt19937 random(1);
  const auto any_time = [&](int step) { return absl::FromUnixSeconds(step - random() % 500); };
  BlockTable table(NewLruPolicy());
  std::vector<int> blocks;
  std::vector<int> pins;
  int step = 500;
  for (const BlockKey& key : Chain("a", 4000)) {
    pins.push_back(blocks.emplace_back(table.Add(key, any_time(++step))));
    table.Use(blocks[random() % blocks.size()], any_time(step));
    table.Pin(pins.emplace_back(blocks[random() % blocks.size()]));
    while (pins.size() > random() % 40)
      table.Unpin(ModelledNode::Take(pins, random() % pins.size()));

    absl::Time oldest = absl::InfiniteFuture();
    for (const int block : blocks) {
      if (!table.pinned(block)) oldest = std::min(oldest, table.used(block));
    }
    ASSERT_EQ(table.OldestUse(), oldest);
    if (blocks.size() < 300) continue;
    const int victim = table.Victim().value_or(-1);
    ASSERT_FALSE(table.pinned(victim));
    table.Remove(victim);
    std::erase(blocks, victim);
  }
}

}  // namespace
}  // namespace rekindle
