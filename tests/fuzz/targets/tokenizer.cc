// The input is a tokenizer.json and, after a NUL, a text.
#include <nlohmann/json.hpp>

#include "core/base/file.h"
#include "frontend/chat_template/text.h"
#include "frontend/tokenizer/detokenizer.h"
#include "frontend/tokenizer/unicode.h"
#include "tests/fuzz/targets/targets.h"

namespace rekindle::fuzz {
namespace {

void CheckDecoding(const Tokenizer& tokenizer, const std::vector<Token>& tokens) {
  for (const bool skip_special : {false, true}) {
    Detokenizer stream(tokenizer, skip_special);
    std::string streamed;
    for (const Token token : tokens) {
      const std::string piece = stream.Push(token);
      REKINDLE_CHECK(tokenizing::IsUtf8(piece));
      streamed += piece;
    }
    streamed += stream.Flush();
    REKINDLE_CHECK(tokenizing::IsUtf8(streamed) &&
                   streamed == tokenizer.Decode(tokens, skip_special));
  }
}

// Returns whether the file may define `spelling` as its unknown token, which any text can produce.
bool MayBeUnknownToken(std::string_view file, std::string_view spelling) {
  for (size_t at = file.find("unk_token"); at != file.npos; at = file.find("unk_token", at + 1)) {
    if (file.substr(at, file.find(',', at) - at).find(spelling) != file.npos) return true;
  }
  return false;
}

// Attributes every second character of `text` to the client, and checks that no control token
// results. Every spelling of one then has a part that the client wrote.
void CheckControlTokens(const Tokenizer& tokenizer, std::string_view file, std::string_view text) {
  ControlTokens controls;
  for (const char* spelling : {"<s>", "</s>", "<|im_end|>", "<|eot_id|>"}) {
    const std::optional<Token> token = tokenizer.Find(spelling);
    if (token && !MayBeUnknownToken(file, spelling)) controls.Add(*token, Author::kTemplate);
  }
  AuthoredText prompt;
  for (bool by_client = true; !text.empty(); by_client = !by_client) {
    const std::string_view character = jinja::FirstCharacter(text);
    text.remove_prefix(character.size());
    prompt.Append(character, by_client ? Author::kClient : Author::kTemplate);
  }
  const auto tokens = tokenizer.Encode(prompt, controls, /*add_special_tokens=*/false);
  if (!tokens.ok()) return;
  for (const Token token : *tokens) REKINDLE_CHECK(!controls.Contains(token));
}

bool RunTokenizerFile(std::string_view input) {
  const auto [file, text] = Halves(input);
  const auto tokenizer = Tokenizer::FromJson(file);
  if (!tokenizer.ok()) return false;
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  CheckDecoding(**tokenizer, {bytes, bytes + text.size()});
  const auto tokens = (*tokenizer)->Encode(text, /*add_special_tokens=*/true);
  if (!tokens.ok()) return false;
  REKINDLE_CHECK(tokenizing::IsUtf8(text));
  for (const Token token : *tokens) REKINDLE_CHECK(token >= 0 && token < (*tokenizer)->size());
  CheckDecoding(**tokenizer, *tokens);
  CheckControlTokens(**tokenizer, file, text);
  return true;
}

// Returns the file with most merges removed. They make up most of a file, and mutating them finds
// little.
std::string WithFewMerges(const std::string& text) {
  auto file = nlohmann::ordered_json::parse(text);
  auto& merges = file["model"]["merges"];
  merges.erase(merges.begin() + 12, merges.end());
  return file.dump();
}

std::vector<std::string> TokenizerFileSeeds() {
  std::vector<std::string> seeds;
  for (const char* name : {"byte_level_options", "llama2", "llama3", "mistral", "qwen",
                           "sentencepiece_options", "tekken"}) {
    const std::string path = fmt::format("tests/frontend/tokenizer/goldens/{}.json", name);
    seeds.push_back(
        WithFewMerges(ReadFile(path).value()) + '\0' +
        "<s> The word's 12345  e\u0301t\u00e9\r\n\t\u4f60\U0001F642</s> <|im_end|><|eot_id|>");
  }
  return seeds;
}

}  // namespace

Target TokenizerFile() { return {"tokenizer", RunTokenizerFile, TokenizerFileSeeds}; }

}  // namespace rekindle::fuzz
