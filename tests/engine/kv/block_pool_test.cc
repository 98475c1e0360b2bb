#include "engine/kv/block_pool.h"

#include <gtest/gtest.h>

namespace rekindle {
namespace {

BlockKey NumberedKey(uint8_t number) { return {{number}}; }

BlockPin PublishAs(BlockPool& pool, uint8_t number, Keeping keeping) {
  BlockPin block = pool.Allocate();
  pool.Publish(NumberedKey(number), block);
  pool.SetKeeping(block, keeping);
  return block;
}

TEST(BlockPool, ExpendableBlocksAreEvictedBeforeOlderOnes) {
  BlockPool pool(4);
  PublishAs(pool, 1, Keeping::kNormal);
  PublishAs(pool, 2, Keeping::kExpendable);
  PublishAs(pool, 3, Keeping::kExpendable);
  PublishAs(pool, 4, Keeping::kExpendable);
  pool.SetKeeping(pool.Find(NumberedKey(3)), Keeping::kNormal);
  EXPECT_EQ(pool.Audit(std::vector<int>(4)), OkStatus());
  std::vector<BlockPin> taken;
  for (const uint8_t number : {2, 4, 1, 3}) {
    EXPECT_TRUE(pool.Holds(NumberedKey(number)));
    taken.push_back(pool.Allocate());
    EXPECT_FALSE(pool.Holds(NumberedKey(number)));
  }
}

TEST(BlockPool, OnlyAProvisionalBlockThatNobodyUsesIsDiscarded) {
  BlockPool pool(3);
  PublishAs(pool, 1, Keeping::kNormal);
  const BlockPin used = PublishAs(pool, 2, Keeping::kProvisional);
  PublishAs(pool, 3, Keeping::kProvisional);
  pool.TakeChanges();
  for (const uint8_t number : {1, 2, 3, 4}) pool.DiscardIfProvisional(NumberedKey(number));
  EXPECT_EQ(pool.free(), 1);
  const std::vector<BlockChange> changes = pool.TakeChanges();
  ASSERT_EQ(changes.size(), 1);
  EXPECT_EQ(changes[0].key, NumberedKey(3));
  EXPECT_FALSE(changes[0].held);
}

}  // namespace
}  // namespace rekindle
