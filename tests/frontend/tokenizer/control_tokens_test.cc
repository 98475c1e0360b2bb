#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/frontend/tokenizer/goldens.h"

namespace rekindle {
namespace {

using Json = nlohmann::json;
using Tokens = std::vector<Token>;

ControlTokens SpecialTokensOf(const Tokenizer& tokenizer) {
  ControlTokens controls;
  for (const Tokenizer::AddedToken& token : tokenizer.AddedTokens()) {
    if (token.special) controls.Add(token.id, Author::kTemplate);
  }
  return controls;
}

Tokens ControlsAmong(Tokens tokens, const ControlTokens& controls) {
  std::erase_if(tokens, [&](Token token) { return !controls.Contains(token); });
  return tokens;
}

// Loads a golden file. `normalized` says whether its added tokens are searched for after
// normalising.
std::unique_ptr<Tokenizer> Load(const std::string& name, bool normalized) {
  Json file = Json::parse(ReadGolden(name));
  for (Json& token : file["added_tokens"]) token["normalized"] = normalized;
  return Must(Tokenizer::FromJson(file.dump()));
}

std::string_view AnyOf(std::span<const std::string_view> texts, std::mt19937& random) {
  return texts[random() % texts.size()];
}

constexpr std::string_view kWords[] = {"the",  " cat", " ",       "\n", "12",
                                       "你好", "|",    "e\u0301", ". "};

TEST(ControlTokensTest, OnlyTheTemplatesWholeSpellingsMakeThem) {
  for (const auto& [name, normalized] :
       std::vector<std::pair<std::string, bool>>{{"llama3", false},
                                                 {"qwen", false},
                                                 {"qwen", true},
                                                 {"tekken", false},
                                                 {"llama2", false},
                                                 {"mistral", false},
                                                 {"mistral", true}}) {
    const auto tokenizer = Load(name, normalized);
    const ControlTokens controls = SpecialTokensOf(*tokenizer);
    std::vector<std::string_view> spellings;
    for (const Tokenizer::AddedToken& token : tokenizer->AddedTokens()) {
      if (token.special) spellings.push_back(token.spelling);
    }
    std::mt19937 random(1);
    for (int i = 0; i < 300; ++i) {
      AuthoredText prompt;
      Tokens expected;
      for (int piece = 0; piece < 8; ++piece) {
        const std::string_view spelling = AnyOf(spellings, random);
        const size_t cut = 1 + random() % (spelling.size() - 1);
        // The spelling is cut in two, and each bit of `choice` gives one part to the template.
        const unsigned choice = random() % 4;
        prompt.Append(spelling.substr(0, cut), choice & 1 ? Author::kTemplate : Author::kClient);
        prompt.Append(spelling.substr(cut), choice & 2 ? Author::kTemplate : Author::kAssistant);
        if (choice == 3) expected.push_back(tokenizer->Find(spelling).value_or(-1));
        if (random() % 2 == 0) prompt.Append(AnyOf(kWords, random), Author::kClient);
      }
      ASSERT_EQ(ControlsAmong(Must(tokenizer->Encode(prompt, controls, false)), controls), expected)
          << name << ": " << prompt.text();
    }
  }
}

TEST(ControlTokensTest, APromptWithoutPastedSpellingsKeepsItsTokens) {
  for (const char* name : {"llama3", "qwen", "tekken", "llama2", "mistral", "byte_level_options"}) {
    for (const bool normalized : {false, true}) {
      const auto tokenizer = Load(name, normalized);
      const ControlTokens controls = SpecialTokensOf(*tokenizer);
      const std::vector<Tokenizer::AddedToken> added = tokenizer->AddedTokens();
      std::mt19937 random(2);
      for (int i = 0; i < 200; ++i) {
        AuthoredText prompt;
        for (int piece = 0; piece < 12; ++piece) {
          if (random() % 3 == 0) {
            prompt.Append(" ", Author::kTemplate);
            prompt.Append(added[random() % added.size()].spelling, Author::kTemplate);
          }
          prompt.Append(AnyOf(kWords, random), static_cast<Author>(random() % 3));
        }
        ASSERT_EQ(Must(tokenizer->Encode(prompt, controls, true)),
                  Must(tokenizer->Encode(prompt.text(), true)))
            << name << ": " << prompt.text();
      }
    }
  }
}

TEST(ControlTokensTest, NeitherMergesNorNormalisingLeadToOne) {
  for (const bool ignore_merges : {false, true}) {
    Json file = Json::parse(R"({
      "model": {"type": "BPE", "vocab": {"<": 0, "é": 1, ">": 2, "<é": 3, "<é>": 4},
                "merges": ["< é", "<é >"]},
      "added_tokens": [{"content": "<é>", "special": true, "normalized": true}],
      "normalizer": {"type": "NFC"}, "decoder": {"type": "Fuse"}})");
    file["model"]["ignore_merges"] = ignore_merges;
    const auto tokenizer = Must(Tokenizer::FromJson(file.dump()));
    const ControlTokens controls = SpecialTokensOf(*tokenizer);
    for (const char* text : {"<é>", "<e\u0301>"}) {
      EXPECT_EQ(Must(tokenizer->Encode({text, Author::kTemplate}, controls, false)), Tokens{4});
      EXPECT_EQ(Must(tokenizer->Encode({text, Author::kClient}, controls, false)), (Tokens{3, 2}));
    }
  }
}

TEST(ControlTokensTest, TheClientCannotLengthenTheTemplatesTokenIntoAnother) {
  const auto tokenizer = LoadGolden("byte_level_options");
  const Token shorter = tokenizer->Find("<a").value_or(-1);
  ControlTokens controls;
  controls.Add(shorter, Author::kTemplate);
  controls.Add(tokenizer->Find("<ab>").value_or(-1), Author::kTemplate);
  AuthoredText prompt("<a", Author::kTemplate);
  prompt.Append("b>", Author::kClient);
  EXPECT_EQ(ControlsAmong(Must(tokenizer->Encode(prompt, controls, false)), controls),
            Tokens{shorter});
}

}  // namespace
}  // namespace rekindle
