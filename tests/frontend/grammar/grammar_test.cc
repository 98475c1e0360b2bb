#include "frontend/grammar/grammar.h"

#include <gtest/gtest.h>

#include <string>

namespace rekindle {
namespace {

TEST(GrammarTest, RefusesDamagedBytes) {
  Grammar grammar;
  ASSERT_TRUE(grammar.Finish(grammar.Text("a", Grammar::kReturn)).ok());
  std::string bytes = grammar.Encode();
  EXPECT_TRUE(Grammar::Decode(bytes).ok());
  EXPECT_FALSE(Grammar::Decode(bytes.substr(1)).ok());
  bytes[16] = 1;  // The node now leads back to itself.
  EXPECT_FALSE(Grammar::Decode(bytes).ok());
  bytes[16] = 2;  // The node now leads to one that does not exist.
  EXPECT_FALSE(Grammar::Decode(bytes).ok());
}

}  // namespace
}  // namespace rekindle
