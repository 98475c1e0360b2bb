#include "frontend/tokenizer/tokenizer.h"

#include <gtest/gtest.h>

#include <future>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/frontend/tokenizer/goldens.h"

namespace rekindle {
namespace {

using Json = nlohmann::json;
using Tokens = std::vector<Token>;

std::string Repeat(const std::string& unit, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += unit;
  return text;
}

class GoldenTest : public testing::TestWithParam<std::string> {
 protected:
  // A golden case omits `decoded` if it equals `text`, and omits `skipped` if it equals `decoded`.
  void ExpectDecodings(const Json& expected, const std::string& text) const {
    const auto ids = expected.at("ids").get<Tokens>();
    const std::string decoded = expected.value("decoded", text);
    EXPECT_EQ(tokenizer_->Decode(ids, false), decoded);
    EXPECT_EQ(tokenizer_->Decode(ids, true), expected.value("skipped", decoded));
  }

  std::unique_ptr<Tokenizer> tokenizer_ = LoadGolden(GetParam());
};

TEST_P(GoldenTest, EqualsHuggingFace) {
  const Json all = Json::parse(ReadGolden("expected"));
  const Json& expected = all.at(GetParam());
  EXPECT_EQ(tokenizer_->size(), expected.at("size").get<int>());
  EXPECT_EQ(Must(tokenizer_->Encode("Hello", true)),
            expected.at("hello_with_special_tokens").get<Tokens>());
  for (size_t i = 0; i < all.at("texts").size(); ++i) {
    const auto text = all.at("texts").at(i).get<std::string>();
    const Json& golden = expected.at("texts").at(i);
    EXPECT_EQ(Must(tokenizer_->Encode(text, false)), golden.at("ids").get<Tokens>()) << text;
    ExpectDecodings(golden, text);
  }
  for (const Json& golden : expected.at("noise")) ExpectDecodings(golden, "");
}

INSTANTIATE_TEST_SUITE_P(Families, GoldenTest,
                         testing::Values("smollm2", "llama3", "qwen", "tekken", "llama2", "mistral",
                                         "qwen3_5", "harmony", "gemma", "byte_level_options",
                                         "sentencepiece_options"),
                         [](const auto& info) { return info.param; });

TEST(TokenizerTest, LongRunsComeBackWhole) {
  for (const char* name :
       {"smollm2", "llama3", "qwen", "tekken", "llama2", "qwen3_5", "harmony", "gemma"}) {
    const auto tokenizer = LoadGolden(name);
    for (const char* unit : {"a", "A", "\n", " ", "7", "\u0301", "<"}) {
      const std::string text = Repeat(unit, 200'000) + "x";
      const Tokens tokens = Must(tokenizer->Encode(text, false));
      EXPECT_TRUE(tokenizer->Decode(tokens, false) == text) << name << " on " << unit;
    }
  }
}

TEST(TokenizerTest, NfcOrdersALongRunOfMarks) {
  const auto tokenizer = LoadGolden("qwen");
  const Tokens tokens = Must(tokenizer->Encode(Repeat("\u0301\u0323", 100'000), false));
  EXPECT_TRUE(tokenizer->Decode(tokens, false) ==
              Repeat("\u0323", 100'000) + Repeat("\u0301", 100'000));
}

TEST(TokenizerTest, RefusesInvalidUtf8) {
  const auto tokenizer = LoadGolden("llama3");
  for (const char* text : {"ab\xFF", "ab\xE4\xBD", "ab\xC0\x80", "ab\xED\xA0\x80", "ab\x80"}) {
    EXPECT_TRUE(FailsWith(tokenizer->Encode(text, false), "not valid UTF-8 at byte 2"));
  }
}

TEST(TokenizerTest, LooksUpTokens) {
  const auto tokenizer = LoadGolden("smollm2");
  EXPECT_EQ(tokenizer->Find("<|im_end|>"), 2);
  EXPECT_TRUE(tokenizer->IsSpecial(2));
  const Token the = tokenizer->Find("Ġthe").value_or(-1);
  EXPECT_EQ(tokenizer->Bytes(the), " the");
  EXPECT_FALSE(tokenizer->IsSpecial(the));
  EXPECT_EQ(tokenizer->Find(" the"), std::nullopt);
  for (const Token outside : {-1, tokenizer->size()}) {
    EXPECT_EQ(tokenizer->Bytes(outside), "");
    EXPECT_FALSE(tokenizer->IsSpecial(outside));
    EXPECT_EQ(tokenizer->Decode(Tokens{outside, the}, false), " the");
  }
}

TEST(TokenizerTest, ThreadsShareOne) {
  const auto tokenizer = LoadGolden("qwen");
  const auto encode = [&](const std::string& unit) {
    return Must(tokenizer->Encode(Repeat(unit, 20'000), false));
  };
  auto other = std::async(std::launch::async, encode, "the cat 12\n");
  const Tokens here = encode("你好, world");
  const Tokens there = other.get();
  EXPECT_TRUE(here == encode("你好, world"));
  EXPECT_TRUE(there == encode("the cat 12\n"));
}

// Loads a golden file with `patch` merged into it.
StatusOr<std::unique_ptr<Tokenizer>> LoadPatched(const std::string& patch) {
  Json file = Json::parse(ReadGolden("llama3"));
  file.merge_patch(Json::parse(patch));
  return Tokenizer::FromJson(file.dump());
}

StatusOr<std::unique_ptr<Tokenizer>> LoadWithPattern(const std::string& regex) {
  return LoadPatched(R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated",
                         "pattern": {"Regex": )" +
                     Json(regex).dump() + "}}}");
}

TEST(TokenizerFileTest, LayoutDoesNotMatter) {
  // This JSON type sorts its keys, which puts the merges before the vocabulary.
  std::string saved = "\xEF\xBB\xBF";
  for (const char c : Json::parse(ReadGolden("qwen")).dump(2, ' ', /*ensure_ascii=*/true)) {
    saved += c == '\n' ? "\r\n" : std::string(1, c);
  }
  const std::string text = "the cat 你好<|im_end|>";
  EXPECT_EQ(Must(Must(Tokenizer::FromJson(saved))->Encode(text, true)),
            Must(LoadGolden("qwen")->Encode(text, true)));
}

// Training leaves these settings in the file, but transformers applies neither unless it is asked
// to.
TEST(TokenizerFileTest, IgnoresSavedTruncationAndPadding) {
  const auto saved = Must(LoadPatched(R"({
      "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst"},
      "padding": {"strategy": {"Fixed": 64}, "direction": "Left", "pad_id": 0, "pad_type_id": 0,
                  "pad_token": "!", "pad_to_multiple_of": null}})"));
  const std::string text = "the cat sat on the mat";
  EXPECT_EQ(Must(saved->Encode(text, true)), Must(LoadGolden("llama3")->Encode(text, true)));
}

TEST(TokenizerFileTest, NamesWhatItLacksOrWhatIsWrong) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"model": {"type": "Unigram", "vocab": [["a", -1.5]]}})", "model: Unigram is not"},
      {R"({"model": {"dropout": 0.1}})", "dropout is not"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix is not"},
      {R"({"normalizer": {"type": "NFKC"}})", "normalizer: NFKC is not"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}}})", "with a Regex"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre_tokenizer: Whitespace is not"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"String": "ab"}, "content": "c"},
          "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "first"}})",
       "after steps that rewrite"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing is not"},
      {R"({"decoder": {"type": "WordPiece"}})", "decoder: WordPiece is not"},
      {R"({"decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"},
          {"type": "ByteFallback"}]}})",
       "ByteFallback after Fuse"},
      {R"({"decoder": null})", "decoder: "},
      {R"({"model": null})", "model: missing"},
      {R"({"model": {"vocab": null}})", "vocab is missing"},
      {R"({"model": {"vocab": {"a": -1}}})", "is not a token with an id"},
      {R"({"model": {"vocab": {"a": 4000000000}}})", "is not a token with an id"},
      {R"({"model": {"vocab": {"a": {"b": 1}}}})", "is not a token with an id"},
      {R"({"model": {"vocab": {"a": 0}}})", "id 0 twice"},
      {R"({"model": {"merges": ["a b c"]}})", "merges entry 1 is not two"},
      {R"({"model": {"merges": [["a", "t"], ["a"]]}})", "merges entry 2 is not two"},
      {R"({"model": {"merges": [7]}})", "merges entry 1 is not two"},
      {R"({"model": {"merges": ["q Q"]}})", R"("q" and "Q" needs a token)"},
      {R"({"model": {"unk_token": "<?>"}})", "unk_token"},
      {R"({"added_tokens": [{"content": 5}]})", "added_tokens: "},
      {R"({"added_tokens": []})", R"("<|begin_of_text|>" names no token)"},
  };
  for (const auto& [patch, message] : cases) EXPECT_TRUE(FailsWith(LoadPatched(patch), message));
}

TEST(TokenizerFileTest, RefusesWhatIsNotATokenizer) {
  const std::string file = ReadGolden("llama2");
  EXPECT_TRUE(FailsWith(Tokenizer::FromJson(file.substr(0, file.size() / 2)), "not valid JSON"));
  EXPECT_TRUE(FailsWith(Tokenizer::FromJson(""), "tokenizer.json: not valid JSON"));
  EXPECT_TRUE(FailsWith(Tokenizer::FromJson("[]"), "not a JSON object"));
  EXPECT_TRUE(FailsWith(Tokenizer::FromJson(Repeat("[", 100'000) + Repeat("]", 100'000)), "nests"));
}

TEST(TokenizerFileTest, RefusesPatternsThatPcre2ReadsDifferently) {
  for (const std::string syntax :
       {R"(\h)", R"(\w)", R"(\p{Han})", "{1,3}+", "{,3}", "(?m)", "(?i:ss)"}) {
    EXPECT_TRUE(FailsWith(LoadWithPattern("a" + syntax), "`" + syntax + "`"));
  }
  EXPECT_TRUE(FailsWith(LoadWithPattern("[a-z&&b]"), "`&&`"));
  EXPECT_TRUE(FailsWith(LoadWithPattern("[a[bc]]"), "`[bc]`"));
  EXPECT_TRUE(FailsWith(LoadWithPattern("a*"), "can match the empty string"));
  EXPECT_TRUE(FailsWith(LoadWithPattern("(a"), "the pattern is invalid"));
}

TEST(TokenizerFileTest, APatternThatRepeatsAGroupTakesLongRuns) {
  const auto tokenizer = Must(LoadWithPattern("(?:ab|c)+"));
  const std::string text = Repeat("ab", 200'000);
  EXPECT_TRUE(tokenizer->Decode(Must(tokenizer->Encode(text, false)), false) == text);
}

TEST(TokenizerFileTest, AnExponentialPatternIsAnErrorNotAHang) {
  const auto tokenizer = Must(LoadWithPattern("(?:a+)+[bc]"));
  EXPECT_TRUE(FailsWith(tokenizer->Encode(Repeat("a", 100), false), "cannot split this text"));
}

}  // namespace
}  // namespace rekindle
