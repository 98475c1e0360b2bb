#include "core/block_key.h"

#include <gtest/gtest.h>

#include <numeric>

namespace rekindle {
namespace {

std::vector<BlockKey> Keys(std::string_view tenant, std::string_view salt, int count,
                           Token first = 0) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  tokens[0] = first;
  std::vector<BlockKey> keys;
  ExtendBlockKeys(tenant, salt, tokens, keys);
  return keys;
}

// Keys name files on disk, so they may never change. The expected values come from Python's
// hashlib.
TEST(BlockKey, IsTheDocumentedChain) {
  const std::vector<BlockKey> keys = Keys("acme", "pepper", 3 * kBlockTokens - 1);
  ASSERT_EQ(keys.size(), 2);
  EXPECT_EQ(keys[0].Hex(), "dda5019f6fa13b89305af46021128e74");
  EXPECT_EQ(keys[1].Hex(), "86b7cafa6aee78d8c1d0545cca917df0");
}

TEST(BlockKey, DependsOnEarlierBlocksAndOnWhereTenantEndsAndSaltBegins) {
  EXPECT_NE(Keys("a", "", 128)[1], Keys("a", "", 128, 7)[1]);
  EXPECT_NE(Keys("ab", "c", 64), Keys("a", "bc", 64));
}

TEST(BlockKey, ReadsOnlyItsOwnHex) {
  const BlockKey key = Keys("a", "", 64)[0];
  EXPECT_EQ(BlockKey::FromHex(key.Hex()), key);
  EXPECT_FALSE(BlockKey::FromHex(key.Hex() + ".tmp"));
  EXPECT_FALSE(BlockKey::FromHex(std::string(32, 'g')));
}

}  // namespace
}  // namespace rekindle
