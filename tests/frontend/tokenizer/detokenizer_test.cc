#include "frontend/tokenizer/detokenizer.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "tests/frontend/tokenizer/goldens.h"

namespace rekindle {
namespace {

using Pieces = std::vector<std::string>;

// Pushes each of `bytes` as a token of its own. Returns the result of each Push(), and then that of
// Flush().
Pieces StreamBytes(const Tokenizer& tokenizer, std::string_view bytes) {
  Detokenizer detokenizer(tokenizer, true);
  Pieces pieces;
  for (const char& byte : bytes) {
    Token token = 0;
    while (token < tokenizer.size() && tokenizer.Bytes(token) != std::string_view(&byte, 1))
      ++token;
    pieces.push_back(detokenizer.Push(token));
  }
  pieces.push_back(detokenizer.Flush());
  return pieces;
}

TEST(DetokenizerTest, HoldsACharacterUntilItIsWhole) {
  for (const char* name : {"smollm2", "llama2"}) {
    const auto tokenizer = LoadGolden(name);
    EXPECT_EQ(StreamBytes(*tokenizer, "鬱!"), (Pieces{"", "", "鬱", "!", ""}));
    EXPECT_EQ(StreamBytes(*tokenizer, "🦀"), (Pieces{"", "", "", "🦀", ""}));
  }
}

TEST(DetokenizerTest, MarksBrokenCharactersAndKeepsTheirNeighbours) {
  for (const char* name : {"llama3", "llama2"}) {
    const auto tokenizer = LoadGolden(name);
    EXPECT_EQ(StreamBytes(*tokenizer, "\n\xE9"), (Pieces{"\n", "", "\uFFFD"}));
    EXPECT_EQ(StreamBytes(*tokenizer, "\xE9!"), (Pieces{"", "\uFFFD!", ""}));
    EXPECT_EQ(StreamBytes(*tokenizer, "\x80\xFF"), (Pieces{"\uFFFD", "\uFFFD", ""}));
    EXPECT_EQ(StreamBytes(*tokenizer, "\xED\xA0"), (Pieces{"", "\uFFFD\uFFFD", ""}));
  }
  EXPECT_EQ(StreamBytes(*LoadGolden("llama3"), "\xE9\xAC").back(), "\uFFFD");
  EXPECT_EQ(StreamBytes(*LoadGolden("llama2"), "\xE9\xAC").back(), "\uFFFD\uFFFD");
}

TEST(DetokenizerTest, KeepsTheFirstSpaceOnlyWhenContinuingAText) {
  for (const char* name : {"llama2", "mistral", "sentencepiece_options"}) {
    const auto tokenizer = LoadGolden(name);
    const auto continued = [&](const char* prompt) {
      Detokenizer detokenizer(*tokenizer, true, Must(tokenizer->Encode(prompt, true)));
      std::string text;
      for (const Token token : Must(tokenizer->Encode("cat", false)))
        text += detokenizer.Push(token);
      return text;
    };
    EXPECT_EQ(continued("the"), " cat") << name;
    EXPECT_EQ(continued(""), "cat") << name;
  }
}

TEST(DetokenizerTest, EveryPieceOfRandomTokensIsValidAndNothingIsRegretted) {
  std::mt19937 random(1);
  for (const char* name : {"qwen", "mistral"}) {
    const auto tokenizer = LoadGolden(name);
    std::vector<Token> tokens;
    Detokenizer detokenizer(*tokenizer, true);
    std::string streamed;
    for (int i = 0; i < 1000; ++i) {
      tokens.push_back(static_cast<Token>(random() % tokenizer->size()));
      const std::string piece = detokenizer.Push(tokens.back());
      ASSERT_TRUE(IsOk(tokenizer->Encode(piece, false)));
      streamed += piece;
      ASSERT_EQ(streamed + Detokenizer(detokenizer).Flush(), tokenizer->Decode(tokens, true));
    }
  }
}

}  // namespace
}  // namespace rekindle
